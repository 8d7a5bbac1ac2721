"""What a column's values mean: numbers, times and text, read alike from files and events."""

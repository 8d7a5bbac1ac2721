"""From a file's bytes to pieces: some rows, with the columns that were asked for."""

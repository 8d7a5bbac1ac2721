"""Late data: finding it, repairing it, and choosing settings that wait long enough for it."""

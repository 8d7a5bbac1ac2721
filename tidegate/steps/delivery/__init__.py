"""Sinks follow the store, each with a cursor per stream, so one that is down loses nothing."""

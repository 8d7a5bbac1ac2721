"""What each step of a pipeline does to the sources and the store, with no Beam in it."""

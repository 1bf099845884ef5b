"""KEA-1 and the NPUs that resize it."""

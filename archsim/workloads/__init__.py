"""Models: the Graph, its reference interpreter, the built-ins and the file readers."""

"""One module for each kind of machine, which wires units to memory."""

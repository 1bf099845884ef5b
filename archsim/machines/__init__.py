"""A folder for each kind of machine: its Target, wiring, values and energy."""

"""Where each array lives, how each kernel is cut, and in what order the tiles run."""

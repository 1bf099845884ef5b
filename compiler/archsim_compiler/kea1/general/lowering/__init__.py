"""From mapped kernels to tasks. Nothing is decided here."""

"""What programs compute, and whether they depend on luck to compute it."""

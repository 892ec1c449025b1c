"""Pure functions from what an agent's program prints to its trajectory and its fault."""

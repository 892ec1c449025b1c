"""Turns what an agent's program prints into its trajectory and its fault."""

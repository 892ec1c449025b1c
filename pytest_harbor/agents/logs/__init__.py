"""Turns what an agent's program prints into the steps of its trajectory."""

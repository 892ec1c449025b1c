"""Enforces network policies from a container that the agent cannot enter."""

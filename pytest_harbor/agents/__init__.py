"""Agents: the `Agent` interface, the built-in ones, and variants."""

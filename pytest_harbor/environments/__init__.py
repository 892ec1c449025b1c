"""Containers for trials: the `Environment` interface and its providers."""

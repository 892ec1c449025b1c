"""Defines the `Environment` interface, and provides containers for trials through it."""

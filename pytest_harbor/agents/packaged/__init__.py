"""Builds a Python or npm package, with its runtime, into tools that any glibc image can run."""

"""Runs a user's Python agent in this process, as if it had the process to itself."""

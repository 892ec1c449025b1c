"""Runs tasks that have a compose file."""

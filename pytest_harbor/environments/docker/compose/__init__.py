"""Tasks with a compose file."""

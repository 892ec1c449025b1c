"""Reads task folders. Nothing here starts a container or runs a task's code."""

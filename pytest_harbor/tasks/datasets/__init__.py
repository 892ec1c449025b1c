"""Fetches tasks that live in git repositories."""

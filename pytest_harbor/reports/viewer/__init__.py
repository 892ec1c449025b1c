"""Serves `pytest-harbor view`: an index of jobs, and each job's report as it is now."""

"""Verifies a step: in the agent's container, in a clean copy of it, or in a separate one."""

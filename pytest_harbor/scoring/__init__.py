"""Metrics, comparisons and gates: pure functions of a summary."""

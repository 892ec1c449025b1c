"""Computes metrics, comparisons and verdicts as pure functions of a summary."""

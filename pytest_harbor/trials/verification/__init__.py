"""Verifies a step: in the agent's container, in a clean copy of it, or separately."""

from pytest_harbor.trials.verification.forms import check_verifiers, verify

__all__ = ["check_verifiers", "verify"]

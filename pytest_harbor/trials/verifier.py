"""Names the verifier's output file for the plugin."""

from pytest_harbor.trials.verification.verifier import OUTPUT_FILE

__all__ = ["OUTPUT_FILE"]

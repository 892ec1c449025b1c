"""A job: its plan, its trials, its budget and its gates, with no pytest."""

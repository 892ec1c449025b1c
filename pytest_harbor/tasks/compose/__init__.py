"""Reads compose files and judges them, for a run and for lint alike."""

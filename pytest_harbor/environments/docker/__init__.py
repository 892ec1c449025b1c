"""Provides environments through Docker's engine API."""

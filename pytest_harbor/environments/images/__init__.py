"""Builds, pulls and prunes images on the engine, for every provider."""

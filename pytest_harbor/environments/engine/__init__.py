"""Talks to Docker or Podman. Every provider that builds images stands on this."""

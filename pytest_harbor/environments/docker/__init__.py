"""The provider for Docker's engine API."""

"""Tasks that live in git repositories."""

"""Provides a pod for each environment, on a Kubernetes cluster."""

"""Connects the user's terminal to a container."""

from pytest_harbor.environments.base import Environment


def attach(environment: Environment, user: str | None) -> int:
    return environment.attach(user)

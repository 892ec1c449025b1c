"""Connects the user's terminal to a container."""

import sys

from pytest_harbor.environments.docker.environment import DockerEnvironment


def attach(environment: DockerEnvironment, user: str | None) -> int:
    """Run bash there until it exits, and return its exit code."""
    options = ["--interactive", f"--workdir={environment.workdir}"]
    options += ["--tty"] if sys.stdin.isatty() else []
    options += [f"--user={user}"] if user else []
    arguments = ("exec", *options, environment.name, "bash")
    return environment.engine.cli(*arguments, timeout_sec=None, stdin=sys.stdin).returncode

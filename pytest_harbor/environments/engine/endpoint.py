"""Finds the engine as the `docker` command does: by DOCKER_HOST, else by the current context."""

import json
import os
import subprocess
from typing import Any

from docker import TLSConfig
from docker.context.config import get_current_context_name
from docker.utils import kwargs_from_env

from pytest_harbor.errors import ConfigError, EngineError

_DEFAULT_SOCKET = "/var/run/docker.sock"


def find() -> dict[str, Any]:
    """Return the arguments of docker-py's client."""
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    if (context := _context()) == "default":
        return {"base_url": f"unix://{_DEFAULT_SOCKET}"}
    return _of_context(context)


def named() -> str | None:
    """Return where the user said that the engine is."""
    if address := os.environ.get("DOCKER_HOST"):
        return f"DOCKER_HOST={address}"
    context = _context()
    return None if context == "default" else f"the context {context}"


def no_answer(cause: str) -> ConfigError:
    if cause.endswith("[Errno 13] Permission denied"):
        fix = (
            "You may not use its socket. Join the group that owns it"
            " (`sudo usermod -aG docker $USER`) and log in again, or use rootless Docker."
        )
    elif os.environ.get("DOCKER_HOST"):
        fix = (
            "Start that engine, or unset or correct DOCKER_HOST, which takes unix:///PATH,"
            " tcp://HOST:PORT or ssh://HOST."
        )
        if os.environ["DOCKER_HOST"].startswith(("tcp://", "https://")):
            fix += (
                " An engine with TLS needs DOCKER_TLS_VERIFY=1, and DOCKER_CERT_PATH set to the"
                " folder of its ca.pem and your cert.pem and key.pem."
            )
    elif named():
        fix = "Start that engine, or choose another with `docker context use` or DOCKER_CONTEXT."
    else:
        fix = "Start Docker, install Podman, or point DOCKER_HOST at an engine."
    return ConfigError(
        f"no Docker engine answers at {named() or _DEFAULT_SOCKET}: {cause}\n"
        f"{fix} `docker info` should work."
    )


def _context() -> str:
    return os.environ.get("DOCKER_CONTEXT") or str(get_current_context_name() or "default")


def _of_context(context: str) -> dict[str, Any]:
    # docker-py misses contexts until a config.json exists, and then takes the default engine.
    try:
        listing = subprocess.run(["docker", "context", "inspect", context], capture_output=True)
    except FileNotFoundError:
        raise EngineError("a context needs the `docker` command on PATH") from None
    if listing.returncode:
        raise EngineError("there is no such context; `docker context ls` lists them")
    (found,) = json.loads(listing.stdout)
    endpoint, folder = found["Endpoints"]["docker"], found["Storage"]["TLSPath"]
    pem = {name: f"{folder}/docker/{name}" for name in found["TLSMaterial"].get("docker", ())}
    if not pem and not endpoint["SkipTLSVerify"]:
        return {"base_url": endpoint["Host"]}
    pair = (pem["cert.pem"], pem["key.pem"]) if "key.pem" in pem else None
    tls = TLSConfig(pair, pem.get("ca.pem"), verify=not endpoint["SkipTLSVerify"])
    return {"base_url": endpoint["Host"], "tls": tls}

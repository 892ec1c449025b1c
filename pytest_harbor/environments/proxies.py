"""Finds the proxy passwords that Docker's client hands to containers and builds unasked."""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from pytest_harbor.masking import SECRETS

# People paste passwords without encoding them, so the last "@" counts, wherever it stands.
_CREDENTIALS = re.compile(r"([^:]*):(.+)@", re.DOTALL)


def mask_passwords() -> None:
    """Register each password with `SECRETS`, in the spellings that programs print."""
    variables = (value for name, value in os.environ.items() if name.lower().endswith("_proxy"))
    for url in (*variables, *_configured()):
        if found := _CREDENTIALS.match(url.split("://", 1)[-1]):
            user, password = found.groups()
            plain = unquote(password)
            basic = base64.b64encode(os.fsencode(f"{unquote(user)}:{plain}")).decode()
            # With its user, even a password that is too short to mask alone is hidden.
            for form in (password, plain, f"{user}:{password}", basic):
                SECRETS.add("PROXY_PASSWORD", form)


def _configured() -> Iterator[str]:
    # docker-py reads the second if the first is missing.
    for folder in filter(None, (os.environ.get("DOCKER_CONFIG"), os.path.expanduser("~/.docker"))):
        # What the client cannot read, it does not hand on either.
        with suppress(OSError, ValueError, KeyError, AttributeError, TypeError):
            for engine in json.loads(Path(folder, "config.json").read_bytes())["proxies"].values():
                yield from map(str, engine.values())

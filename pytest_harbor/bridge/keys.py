"""Harbor's code reads keys from the host by itself, so all that looks like one is masked."""

import os
import re
from collections.abc import Mapping

from pytest_harbor.masking import Secrets

_KEY_NAME = re.compile(r"(^|[_-])(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION)($|[_-])", re.I)
_SHORTEST = 8


def note_keys(secrets: Secrets, *tables: Mapping[str, object]) -> None:
    """Those of the host's variables, and those in `tables` at any depth."""
    pending = [os.environ, *tables]
    while pending:
        for name, value in pending.pop().items():
            if isinstance(value, Mapping):
                pending.append(value)
            elif isinstance(value, str) and len(value) >= _SHORTEST and _KEY_NAME.search(str(name)):
                secrets.add(name, value)

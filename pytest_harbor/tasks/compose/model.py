"""Holds a resolved compose model as plain data, and carries it from and to `docker compose`."""

import json
import re
from typing import Any

#: The whole model, or one service, network or mount of it.
Model = dict[str, Any]

# Characters that JSON leaves bare and YAML, which compose parses it as, rejects or folds.
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def parse(output: bytes) -> Model:
    """Read what `docker compose config` prints, which has every `$` doubled."""
    model: Model = json.loads(output.replace(b"$$", b"$"))
    return model


def literal(model: Model) -> bytes:
    """Return a compose file in which nothing is left to interpolate."""
    text = json.dumps(_escaped(model), ensure_ascii=False)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()


def nested(model: Model, *keys: str) -> Any:
    """Return the value below `keys`, or an empty table."""
    for key in keys:
        model = model.get(key) or {}
    return model


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("$", "$$") if isinstance(value, str) else value

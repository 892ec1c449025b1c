"""Runs Harbor's own agents and providers. Only this package imports `harbor`."""

import os
from importlib.util import find_spec

from pytest_harbor.errors import ConfigError

PREFIX = "harbor:"

if find_spec("harbor") is None:
    raise ConfigError(
        "Harbor's agents and providers need the harbor extra, on Python 3.12 or later. Install"
        " it from where pytest-harbor came from, as in pip install '/path/to/pytest-harbor[harbor]'"
    )

os.environ["HARBOR_TELEMETRY"] = "0"
# Otherwise LiteLLM downloads a price list in every worker.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

"""Says where a program finds its model, and with which key."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from pytest_harbor.agents import faults
from pytest_harbor.errors import ConfigError, TrialError
from pytest_harbor.masking import SECRETS
from pytest_harbor.tasks.network import allowed_host

_HINTS: dict[type[Exception], str] = {
    faults.AgentAuthenticationError: "{url} rejected the key; check {key}",
    faults.ModelNotFoundError: "{url} does not know the model; check its name and {url_variable}",
    faults.ApiUsageLimitError: "the account of {key} at {url} has no credit left",
    faults.ApiRateLimitError: "{url} limits the rate; lower -n or raise --harbor-retries",
    faults.ApiError: "{url} failed, or cannot be reached from the container",
}
_QUERY_VALUE = re.compile(r"=([^&]+)")
_LONG_SEGMENT = re.compile(r"[^/]{16,}")


@dataclass(frozen=True)
class Vendor:
    #: As it stands before the slash in a model's name.
    name: str
    #: Variables, of which one must be set.
    keys: tuple[str, ...]
    url_variable: str
    default_url: str


class Endpoint:
    """Reads the URL and keys from the variant's `env`, else from the host, and masks them."""

    def __init__(self, vendor: Vendor, env: Mapping[str, str]) -> None:
        def value_of(name: str) -> str:
            return env.get(name, os.environ.get(name, "")).strip()

        self._vendor = vendor
        # A variant that has a key of its own gets none of the host's.
        names = [name for name in vendor.keys if name in env] or vendor.keys
        self.keys = {name: value_of(name) for name in names if value_of(name)}
        self.url = value_of(vendor.url_variable) or vendor.default_url
        self.is_gateway = self.url != vendor.default_url
        try:
            parts = urlsplit(self.url)
            self.host = allowed_host(parts.hostname or "")
            if parts.scheme not in ("http", "https"):
                raise ValueError(parts.scheme)
        except ValueError:
            raise ConfigError(
                f"{vendor.url_variable} must be a URL such as {vendor.default_url}"
            ) from None
        for name, key in self.keys.items():
            SECRETS.add(name, key)
        for credential in _credentials_in(parts):
            SECRETS.add("PASSWORD", credential)

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Make a fault of the API say which setting to check."""
        try:
            yield
        except TrialError as error:
            if type(error) not in _HINTS:
                raise
            hint = _HINTS[type(error)].format(
                url=self.url, key=" and ".join(self.keys), url_variable=self._vendor.url_variable
            )
            raise type(error)(f"{hint}: {error}") from None


def without_credentials(url: str) -> str:
    """Return a URL with no login and no query, which is safe to store."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _credentials_in(url: SplitResult) -> list[str]:
    """Return the parts that may be secret. The rest stays readable, so that a typo shows."""
    login = url.password or url.username or ""
    return [login, *_QUERY_VALUE.findall(url.query), *_LONG_SEGMENT.findall(url.path)]

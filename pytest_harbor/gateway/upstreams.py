"""Says where a vendor's model calls go, and with which key."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pytest_harbor.errors import ConfigError
from pytest_harbor.masking import SECRETS

SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"

_QUERY_VALUE = re.compile(r"=([^&]+)")
_LONG_SEGMENT = re.compile(r"[^/]{16,}")
_BEARER = "authorization"
#: A local server takes any word for a key, and such a word may stand in other text too.
_SHORTEST_KEY = 8


@dataclass(frozen=True, eq=False)
class Vendor:
    """Describes one family of APIs, and the variables that its clients read."""

    #: As it stands before the slash in a model's name.
    name: str
    #: Each variable that can hold a key, with the header that carries it. The first is the usual.
    keys: Mapping[str, str]
    #: Each variable that can hold the base URL, with what its readers need after the base.
    urls: Mapping[str, str]
    default_url: str
    #: The part of an API's path that belongs to the base URL.
    base_path: str = ""
    #: The start of a path, which some clients take for a part of the base URL.
    version: str = "/v1"

    @property
    def key_variable(self) -> str:
        return next(iter(self.keys))

    @property
    def url_variable(self) -> str:
        return next(iter(self.urls))

    @property
    def stand_in(self) -> str:
        """Return what a replay puts in the place of a key."""
        return f"a-replay-needs-no-{self.name}-key"


ANTHROPIC = Vendor(
    "anthropic",
    {
        "ANTHROPIC_API_KEY": "x-api-key",
        SUBSCRIPTION: _BEARER,
        "ANTHROPIC_AUTH_TOKEN": _BEARER,
    },
    {"ANTHROPIC_BASE_URL": "", "ANTHROPIC_API_BASE": ""},
    "https://api.anthropic.com",
)
OPENAI = Vendor(
    "openai",
    {"OPENAI_API_KEY": _BEARER},
    {"OPENAI_BASE_URL": "", "OPENAI_API_BASE": ""},
    "https://api.openai.com/v1",
    "/v1",
)
GEMINI = Vendor(
    "gemini",
    dict.fromkeys(("GEMINI_API_KEY", "GOOGLE_API_KEY"), "x-goog-api-key"),
    {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"},
    "https://generativelanguage.googleapis.com",
    version="/v1beta",
)
VENDORS = {vendor.name: vendor for vendor in (ANTHROPIC, OPENAI, GEMINI)}


def vendor_of(model: str | None) -> Vendor | None:
    """Return the vendor that a model such as `openai/gpt-5` names, if we know it."""
    name, slash, _ = (model or "").partition("/")
    return VENDORS.get(name) if slash else None


def stand_in_for_missing_keys() -> None:
    """Let a replay, which sends no key anywhere, get past all that asks the host for one."""
    for vendor in VENDORS.values():
        for name in vendor.keys if not _stated(vendor.keys, {}) else ():
            os.environ[name] = vendor.stand_in


@dataclass(frozen=True)
class Upstream:
    """Holds the server that gets a vendor's calls, and the one key that is meant for it."""

    vendor: Vendor
    url: str
    #: Empty for a server that needs none.
    key: str = field(default="", repr=False)
    #: The variable that the key came from.
    key_variable: str = ""

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError(self.url)
        except ValueError:
            vendor = self.vendor
            message = f"{vendor.url_variable} must be a URL such as {vendor.default_url}"
            raise ConfigError(message) from None
        if not (self.key.isascii() and self.key.isprintable()):
            raise ConfigError(f"{self.key_variable} holds a character that no key has; set it anew")
        SECRETS.add("KEY", self.key)
        # The rest of the URL stays readable, so that a mistyped one shows.
        login = parts.password or parts.username or ""
        for part in (login, *_QUERY_VALUE.findall(parts.query), *_LONG_SEGMENT.findall(parts.path)):
            SECRETS.add("PASSWORD", part)

    @classmethod
    def of(cls, vendor: Vendor, env: Mapping[str, str]) -> "Upstream":
        """Read the URL and the key from a variant's `env`, else from the host's variables."""
        urls = _stated(vendor.urls, env)
        url = next((url.removesuffix(vendor.urls[name]) for name, url in urls.items()), None)
        keys = _stated(vendor.keys, env)
        name = next(iter(keys), vendor.key_variable)
        url = (url or vendor.default_url).rstrip("/")
        # Whoever has both means the token for the proxy, and the API key for Anthropic alone.
        if url != vendor.default_url and "ANTHROPIC_AUTH_TOKEN" in keys:
            name = "ANTHROPIC_AUTH_TOKEN"
        return cls(vendor, url, keys.get(name, ""), name)

    @property
    def is_default(self) -> bool:
        return self.url == self.vendor.default_url

    @property
    def is_configured(self) -> bool:
        """Tell whether a call could succeed: the vendor's own server needs a key."""
        return bool(self.key) or not self.is_default

    @property
    def address(self) -> str:
        """Return the URL without its login and query, which is safe to show and to store."""
        parts = urlsplit(self.url)
        return SECRETS.mask(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    def hide(self, text: str, token: str) -> str:
        """Return `text` with `token` in the place of this key and of the host's for the vendor."""
        for key in (self.key, *_stated(self.vendor.keys, {}).values()):
            if len(key) >= _SHORTEST_KEY:
                text = text.replace(key, token)
        return text

    @property
    def authentication(self) -> dict[str, str]:
        """Return the header that carries the key."""
        header = self.vendor.keys.get(self.key_variable, self.vendor.keys[self.vendor.key_variable])
        return {header: f"Bearer {self.key}" if header == _BEARER else self.key} if self.key else {}


def vendors_with_keys(env: Mapping[str, str]) -> list[Vendor]:
    """Return the vendors for which a variant's `env` has taken a key from the host."""
    of_host = {value.strip() for value in os.environ.values()}

    def has_key(vendor: Vendor) -> bool:
        keys = {*_stated(vendor.keys, {}).values(), *_stated(vendor.keys, env).values()} & of_host
        return any(
            len(key) >= _SHORTEST_KEY and key in each for key in keys for each in env.values()
        )

    return list(filter(has_key, VENDORS.values()))


def upstreams_for_keys(env: Mapping[str, str]) -> list[Upstream]:
    """Return an upstream for each such key. A base URL of its own may be the container's alone."""
    found = (Upstream.of(vendor, env) for vendor in vendors_with_keys(env))
    return [each for each in found if each.key and each.url == Upstream.of(each.vendor, {}).url]


def _stated(names: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are set. A variant that names one gets none of the host's."""
    source = env if names.keys() & env.keys() else os.environ
    return {name: value for name in names if (value := source.get(name, "").strip())}

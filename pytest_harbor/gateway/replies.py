"""Reads what the upstream answered: the reply, its usage and its price."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import genai_prices
from sseclient import SSEClient

from pytest_harbor.gateway.dialects import Dialect, Endpoint, Json, table, tables
from pytest_harbor.gateway.terms import Prices
from pytest_harbor.results.trajectory import StepMetrics


@dataclass(frozen=True)
class Response:
    """Holds an upstream's answer in the form in which it is recorded."""

    status: int
    #: A stream's events, each parsed where it is JSON. None for an answer that is no stream.
    events: list[Any] | None = None
    body: Any = None

    @classmethod
    def read(
        cls, status: int, is_stream: bool, chunks: Iterable[bytes], dialect: Dialect
    ) -> "Response":
        if not is_stream:
            return cls(status, body=_parsed(b"".join(chunks).decode(errors="replace")))
        events = (_parsed(event.data) for event in SSEClient(chunks).events())
        return cls(status, events=dialect.merged(events))

    def whole(self, dialect: Dialect) -> Json | None:
        """Return the reply as if it had not been streamed, or None if it is cut off or no JSON."""
        if self.events is None and not isinstance(self.body, list):
            return self.body if isinstance(self.body, dict) else None
        pieces = self.body if self.events is None else self.events
        return dialect.assemble([table(each) or {"data": each} for each in pieces])

    @property
    def error(self) -> Json | None:
        """Return the error that it states, which it can do after a status of 200."""
        for part in tables(self.body if self.events is None else self.events):
            stated = part.get("error") or table(part.get("response")).get("error")
            if stated or part.get("type") == "error":
                return table(stated) or ({"message": str(stated)} if stated else part)
            for choice in tables(part.get("choices")):  # OpenRouter states a provider's error here.
                if (stated := choice.get("error")) or choice.get("finish_reason") == "error":
                    return table(stated) or {"message": str(stated or "the reply ends in an error")}
        return None if self.status < 300 else {"message": str(self.body)}

    def encoded(self) -> Iterator[bytes]:
        """Yield it as an upstream would send it."""
        if self.events is None:
            yield _text(self.body).encode(errors="replace")
        for event in self.events or ():
            name = f"event: {event['type']}\n" if "type" in table(event) else ""
            yield f"{name}data: {_text(event)}\n\n".encode(errors="replace")


def measure(
    reply: Json, endpoint: Endpoint, model: str, url: str, prices: Prices | None
) -> StepMetrics:
    """Return a reply's tokens and cost. What the wire or the price list lacks stays None."""
    assert endpoint.billing
    provider, flavor = endpoint.billing
    counts = {key: reply[key] for key in ("usage", "usageMetadata") if key in reply}
    try:
        usage = genai_prices.extract_usage(counts, provider_id=provider, api_flavor=flavor).usage
    except ValueError:
        return StepMetrics()
    read, written = int(usage.cache_read_tokens or 0), int(usage.cache_write_tokens or 0)
    prompt, output = int(usage.input_tokens or 0), int(usage.output_tokens or 0)
    if prices:
        cost: float | None = prices.cost(max(prompt - read - written, 0), read, written, output)
    else:
        answered_by = str(reply.get("model") or reply.get("modelVersion") or model)
        cost = _listed_cost(usage, [answered_by, model], url)
    return StepMetrics(
        prompt_tokens=prompt, cached_tokens=read, completion_tokens=output, cost_usd=cost
    )


def load_prices() -> None:
    """Read the price list, which takes half a second that no call should wait for."""
    has_price("gpt-5", "")


def has_price(model: str, url: str) -> bool:
    return _listed_cost(genai_prices.Usage(input_tokens=1), [model], url) is not None


def _listed_cost(usage: genai_prices.Usage, models: list[str], url: str) -> float | None:
    """Take the upstream's own price, else, as behind a proxy, that of the model's maker."""
    for place in (url, None):
        for model in models:
            with suppress(LookupError, ValueError):
                price = genai_prices.calc_price(usage, model, provider_api_url=place)
                return float(price.total_price)
    return None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)

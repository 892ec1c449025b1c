"""Keeps secrets out of everything that is written or shown."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

MASK = b"[masked]"

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|PIN", re.IGNORECASE)
_NUMBER = re.compile(rb"[\d.+-]+")


class Secrets:
    """The values taken from the host so far."""

    def __init__(self) -> None:
        self._masks: dict[bytes, bytes] = {}
        #: Rises whenever something is masked.
        self.times_masked = 0

    def add(self, name: str, value: str) -> None:
        # Masking a value such as "1" or "true" would hide nothing and garble every log.
        shortest = 4 if _SECRET_NAME.search(name) else 6
        value = value.strip()
        if len(value) < shortest or value.lower() in ("true", "false", "null"):
            return
        quoted = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
        # A shell that is given a key file unquoted joins its lines with spaces.
        lines = (line for line in map(str.strip, value.splitlines()) if len(line) >= 16)
        spellings = (value, *(each[1:-1] for each in quoted), *lines)
        forms = (each.encode(errors="surrogateescape") for each in spellings)
        masks = self._masks | {form: _mask_for(form) for form in forms}
        # Longest first, since one secret may hold another.
        self._masks = dict(sorted(masks.items(), key=lambda pair: -len(pair[0])))

    def mask(self, text: str) -> str:
        return self.mask_bytes(text.encode(errors="backslashreplace")).decode()

    def mask_bytes(self, data: bytes) -> bytes:
        for secret, mask in self._masks.items():
            if secret in data:
                data = data.replace(secret, mask)
                self.times_masked += 1
        return data

    def mask_stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Mask chunks as they come, holding back only what may be the start of a secret."""
        held = b""
        for chunk in chunks:
            data = held + chunk
            cut = self._safe_length(data)
            held = data[cut:]
            yield self.mask_bytes(data[:cut])
        yield self.mask_bytes(held)

    def _safe_length(self, data: bytes) -> int:
        """How much of `data` can be masked now: no secret may lie across the cut."""
        cut = len(data)
        while True:
            across = [
                start
                for secret in self._masks
                for start in range(max(0, cut - len(secret) + 1), cut)
                if secret.startswith(data[start : start + len(secret)])
            ]
            if not across:
                return cut
            cut = min(across)


#: The secrets of this process. Every sink masks them: see "Secrets" in docs/architecture.md.
SECRETS = Secrets()


def mask_log_records(secrets: Secrets) -> Callable[[], None]:
    """For every handler, a log file's too. Returns the function that ends it."""
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        with suppress(TypeError, ValueError, KeyError):  # A handler will report a bad format.
            if (masked := secrets.mask(message := record.getMessage())) != message:
                record.msg, record.args = masked, ()
        if record.exc_info and record.exc_info[0]:
            record.exc_text = secrets.mask(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(make_masked_record)
    return lambda: logging.setLogRecordFactory(make_record)


def _mask_for(secret: bytes) -> bytes:
    """A replacement that keeps a JSON file valid wherever the secret stood in it."""
    if _NUMBER.fullmatch(secret):
        return re.sub(rb"\d", b"9", secret)
    if re.match(rb'[{\[]\s*"', secret):
        return b'"' + MASK + b'"'
    return MASK

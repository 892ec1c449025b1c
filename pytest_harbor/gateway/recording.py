"""Writes and reads `model-calls.jsonl`: one line a call, with each part of a request only once."""

import hashlib
import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from pytest_harbor import limits
from pytest_harbor.gateway.dialects import Json, Request, endpoint_at
from pytest_harbor.gateway.faults import ReplayError
from pytest_harbor.gateway.replies import Response
from pytest_harbor.gateway.terms import RECORDING_FILE
from pytest_harbor.masking import SECRETS

_LONGEST_SETTING = 200
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, StopIteration)


def spool() -> IO[bytes]:
    """Return a private file that stays in memory only while it is small."""
    return SpooledTemporaryFile(limits.MIB // 4)


class Recorder:
    """Keeps a phase's calls outside the job folder, where no download can overwrite them."""

    def __init__(self) -> None:
        #: Whether calls were left out, at the size limit.
        self.is_cut = False
        self._file = spool()
        self._size = 0
        # A large request is recorded beside the loop that records the others.
        self._lock = threading.Lock()
        self._parts: dict[bytes, int] = {}

    def begin(self, request: Request) -> IO[bytes]:
        """Return the start of a call's line, for `end`. It holds the parts that are new."""
        with self._lock:
            return self._begin(request)

    def _begin(self, request: Request) -> IO[bytes]:
        line = spool()
        self.is_cut |= self._size > limits.RECORDING_BYTES
        if self.is_cut:
            return line
        known = len(self._parts)

        def number_of(text: bytes) -> int:
            digest = hashlib.sha256(text).digest()
            if digest not in self._parts:
                separator = ", " if len(self._parts) > known else ""
                self._parts[digest] = len(self._parts)
                line.write(f'{separator}"{self._parts[digest]}": '.encode())
                # In pieces, or the file would first copy a large part in memory.
                shutil.copyfileobj(BytesIO(SECRETS.mask_bytes(text)), line)
            return self._parts[digest]

        line.write(b'"parts": {')
        shape: Json = {"path": request.path, "settings": {}, "fields": {}}
        for key, value in request.body.items():
            if key == request.dialect.history_key and isinstance(value, list):
                shape["history"] = _ranges([number_of(_encoded(item)) for item in value])
            elif len(text := _encoded(value)) > _LONGEST_SETTING:
                shape["fields"][key] = number_of(text)
            else:
                shape["settings"][key] = value
        line.write(b'}, "request": ' + SECRETS.mask_bytes(_encoded(shape)))
        self._size += line.tell()
        return line

    def end(self, line: IO[bytes], facts: Json, response: Response | None) -> None:
        with self._lock, line:
            if not line.tell():
                return
            stored = response and {k: v for k, v in vars(response).items() if v is not None}
            ending = SECRETS.mask_bytes(_encoded(stored))
            self._size += len(ending)
            self._file.write(SECRETS.mask_bytes(_encoded(facts))[:-1] + b", ")
            line.seek(0)
            shutil.copyfileobj(line, self._file)
            self._file.write(b', "response": ' + ending + b"}\n")

    def publish(self, folder: Path) -> None:
        """Write the recording, in place of whatever the container left under its name."""
        path = folder / RECORDING_FILE
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        with self._file:
            if self._file.tell():
                self._file.seek(0)
                folder.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(self._file, file)


@dataclass(frozen=True)
class RecordedCall:
    #: The keys of its line that are neither request nor response, such as `usage` and `fault`.
    facts: Json
    request: Request
    #: None if the upstream did not answer.
    response: Response | None


def read(path: Path) -> list[RecordedCall]:
    """Return a recording's calls in the order in which they began, each with its whole request."""
    with _reading(path) as each_line:
        lines = list(each_line)
        parts = {int(key): part for line in lines for key, part in line.pop("parts").items()}
        return [_restored(line, parts) for line in sorted(lines, key=lambda line: line["call"])]


def upstream_in(path: Path) -> str:
    """Return the address that a recording's calls went to."""
    with _reading(path) as lines:
        return str(next(lines)["upstream"])


@contextmanager
def _reading(path: Path) -> Iterator[Iterator[Json]]:
    try:
        if path.stat().st_size > 2 * limits.RECORDING_BYTES:
            raise ValueError("it is larger than any that is written")
        with path.open(encoding="utf-8-sig") as file:
            yield (json.loads(line) for line in file if line.strip())
    except _DAMAGE as error:
        raise ReplayError(f"{path} is damaged ({error!r}); record the trial anew") from None


def _restored(line: Json, parts: dict[int, Any]) -> RecordedCall:
    shape, response = line.pop("request"), line.pop("response")
    if (endpoint := endpoint_at(shape["path"])) is None:
        raise ValueError(f"{shape['path']} is no model call")
    body = shape["settings"] | {key: parts[number] for key, number in shape["fields"].items()}
    if "history" in shape:
        body[endpoint.dialect.history_key] = [parts[n] for n in _numbers(shape["history"])]
    request = Request(endpoint, shape["path"], body)
    return RecordedCall(line, request, response and Response(**response))


def _ranges(numbers: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] + 1 == number:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def _numbers(ranges: list[list[int]]) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def _encoded(value: object) -> bytes:
    return json.dumps(value).encode()

"""Stops waiting for code that cannot be interrupted."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float | None, work: Callable[[], T], late: Exception) -> T:
    """Return what `work` returns, or raise `late`. The caller must then cut `work` off."""

    def give_up() -> None:
        raise late

    return work() if seconds is None else supervised(work, give_up, seconds)


def supervised(work: Callable[[], T], check: Callable[[], None], every_sec: float) -> T:
    """Return what `work` returns. Meanwhile call `check` at intervals, which raises to give up."""
    outcome = in_background(work)
    while not wait([outcome], min(every_sec, threading.TIMEOUT_MAX)).done:
        check()
    return outcome.result()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a thread that does not keep the process alive, as an executor's would."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome

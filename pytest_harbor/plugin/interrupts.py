"""Makes SIGTERM end a run as Ctrl-C does, and lets the clean-up after either finish."""

import signal
import threading
import time
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A worker hears of one Ctrl-C twice: from the terminal, and from its controller.
_CLEAN_UP_SEC = 5


def install() -> Callable[[], None]:
    """Returns the function that puts the earlier handlers back."""
    if threading.current_thread() is not threading.main_thread():
        return lambda: None
    deaf_until = 0.0

    def handle(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _CLEAN_UP_SEC
            raise KeyboardInterrupt

    earlier = {number: signal.signal(number, handle) for number in _SIGNALS}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    return restore


def interrupt() -> None:
    """From any thread."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

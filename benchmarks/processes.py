"""Reads the memory of a process and its descendants."""

from contextlib import suppress

import psutil


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return []


def xdist_workers(pid: int) -> list[psutil.Process]:
    def is_worker(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return "stdin.readline" in " ".join(process.cmdline())
        return False

    return list(filter(is_worker, family(pid)))


def megabytes(process: psutil.Process, measure: str = "rss") -> float:
    """`pss` splits shared pages among their users, so it can be summed. 0 for a dead process."""
    with suppress(psutil.Error):
        return getattr(process.memory_full_info(), measure) / 1e6
    return 0

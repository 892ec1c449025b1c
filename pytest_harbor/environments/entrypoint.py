"""Chooses the first process of a task's container, which keeps it running."""

#: What Harbor passes to an image's ENTRYPOINT.
KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
# Without an ENTRYPOINT: one process that no signal from inside can end, and whose orphaned
# children the kernel reaps. Any second process is then the agent's.
_KEEP_ALIVE_ALONE = ["bash", "-c", "trap '' CHLD; exec sleep infinity"]


def keep_alive(entrypoint: object) -> list[str]:
    return KEEP_ALIVE if entrypoint else _KEEP_ALIVE_ALONE

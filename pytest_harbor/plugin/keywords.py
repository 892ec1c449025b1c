"""Reads from a task's items what `-k` would match, so that gates can select by it later."""

from collections.abc import Mapping

import pytest

from pytest_harbor.jobs.plan import Slot
from pytest_harbor.results.summary import TaskKeywords
from pytest_harbor.tasks.problems import encodable
from pytest_harbor.tasks.task import Task

#: These attributes of a function are pytest's and Python's own.
_NO_KEYWORDS = ("_", "pytestmark", "cache_parameters")


def keywords_of_task(task: Task, items: Mapping[pytest.Item, Slot]) -> TaskKeywords:
    names = _shared_names(items) - task.keywords | {task.name}
    # The keywords of a broken task are guesses, which must not put it in a quarantine.
    tags = set() if task.load_error else task.keywords - {task.name}
    return TaskKeywords(
        tags=sorted(map(encodable, tags)),
        names=_joined(names | _node_names(next(iter(items)))),
        has_unread_tags=bool(task.load_error),
    )


def keywords_of_test(items: Mapping[pytest.Item, Slot]) -> TaskKeywords:
    item, slot = next(iter(items.items()))
    return TaskKeywords(names=_joined({*_shared_names(items), name_of_test(item, slot)}))


def name_of_test(item: pytest.Item, slot: Slot) -> str:
    """Return a test's name with its own parameters, but without the agent and trial number."""
    function, _, parameters = item.name.removesuffix("]").partition("[")
    parameters = f"-{parameters}-"
    # pytest escapes an id unless it is told not to.
    spellings = (f"-{slot}-", f"-{slot}-".encode("unicode_escape").decode())
    spelling = next((each for each in spellings if each in parameters), spellings[0])
    rest = parameters.replace(spelling, "-", 1)[1:-1]
    return f"{function}[{rest}]" if rest else function


def _shared_names(items: Mapping[pytest.Item, Slot]) -> set[str]:
    """Return the names that all items have. An item's own name is about its agent, so is none."""
    return set.intersection(*map(_names, items))


def _names(item: pytest.Item) -> set[str]:
    attributes = vars(item.function) if isinstance(item, pytest.Function) else ()
    return {
        *_node_names(item),
        *item.listextrakeywords(),
        *(mark.name for mark in item.iter_markers()),
        *(name for name in attributes if not name.startswith(_NO_KEYWORDS)),
    }


def _node_names(item: pytest.Item) -> set[str]:
    """Return the names of an item's parents, without the session and the topmost folder."""
    _, *parents, _ = item.listchain()
    is_folder = bool(parents) and isinstance(parents[0], pytest.Directory)
    return {node.name for node in parents[is_folder:]}


def _joined(names: set[str]) -> str:
    """Join names with spaces, which no word of an expression can span."""
    return encodable(" ".join(sorted(names)))

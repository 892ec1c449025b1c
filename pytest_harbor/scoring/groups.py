"""Groups an agent's tasks by their tags and by their folders."""

import posixpath
from collections.abc import Iterable, Mapping

from pytest_harbor.results.summary import TaskKeywords
from pytest_harbor.scoring.metrics import Sample


def groups(sample: Sample, keywords: Mapping[str, TaskKeywords]) -> dict[str, dict[str, Sample]]:
    """Return the groups under `tag` and `folder`. One that holds every task says nothing."""
    tagged = (
        (tag.lower(), task)
        for task in sample.tasks
        if task in keywords
        for tag in keywords[task].tags
    )
    return {"tag": _samples(sample, tagged), "folder": _samples(sample, _folders(sample))}


def _folders(sample: Sample) -> Iterable[tuple[str, str]]:
    """Pair each task with the folder above it, a row with its family, and a test with its file."""
    for trial in (trials[0] for trials in sample.tasks.values() if trials[0].node_id):
        folder = str(trial.task_path)
        if trial.is_test:
            folder = trial.file
        elif not trial.case:
            folder = posixpath.dirname(folder)
        yield folder or ".", trial.task


def _samples(sample: Sample, members: Iterable[tuple[str, str]]) -> dict[str, Sample]:
    tasks: dict[str, list[str]] = {}
    for group, task in sorted(set(members)):
        tasks.setdefault(group, []).append(task)
    return {group: sample.only(its) for group, its in tasks.items() if len(its) < len(sample.tasks)}

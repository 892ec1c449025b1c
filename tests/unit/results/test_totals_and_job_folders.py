"""Adding up usage, and naming job folders."""

from pytest_harbor.results.folder import JobFolder
from pytest_harbor.results.outcome import total


def test_usage_that_is_partly_unknown_is_unknown():
    assert (total([1, 2]), total([1, None]), total([])) == (3, None, None)


def test_jobs_started_together_get_folders_of_their_own(tmp_path):
    assert len({JobFolder.create(tmp_path, None).path for _ in range(5)}) == 5

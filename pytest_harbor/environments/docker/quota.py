"""Limits what a container writes, on the few storage drivers that can."""

from collections.abc import Callable

from docker.errors import APIError

from pytest_harbor.environments.docker.resources import Resources
from pytest_harbor.environments.engine.client import engine_faults
from pytest_harbor.environments.images.records import BuildCache


class DiskQuota:
    def __init__(self, job_id: str, announce: Callable[[str], None]) -> None:
        self._job_id = job_id
        self._announce = announce
        #: Threads that race to find this out get one answer.
        self._works: bool | None = None

    def options(self, resources: Resources, image: str, size_mb: float | None) -> dict[str, str]:
        """Return the container's storage options, or say once in a job that there are none."""
        if not size_mb:
            return {}
        options = {"size": f"{size_mb}M"}
        if self._works is None:
            self._works = _accepts(resources, image, options)
            if not self._works and BuildCache().is_first(f"storage_mb {self._job_id}"):
                self._announce(
                    "this engine cannot enforce the tasks' storage_mb, which takes ZFS, or"
                    " overlay2 on XFS with project quotas"
                )
        return options if self._works else {}


def _accepts(resources: Resources, image: str, options: dict[str, str]) -> bool:
    # Other drivers ignore a size, or count the image's own files against it.
    engine = resources.engine
    backing = dict(engine.info.get("DriverStatus") or ()).get("Backing Filesystem")
    if engine.info["Driver"] != "zfs" and backing != "xfs":
        return False
    name, config = f"{resources.id}-quota", engine.api.create_host_config(storage_opt=options)
    with engine_faults():
        try:
            engine.api.create_container(
                image, ["true"], name=name, labels=resources.labels, host_config=config
            )
        except APIError:
            return False
    engine.remove_container(name)
    return True

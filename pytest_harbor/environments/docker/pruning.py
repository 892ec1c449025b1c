"""Removes the images that we built and no task needs any more."""

from contextlib import suppress

from docker.errors import APIError

from pytest_harbor.environments.docker.cache import BuildCache
from pytest_harbor.environments.docker.engine import Engine, engine_faults
from pytest_harbor.environments.docker.images import REPOSITORY


def prune_images(older_than_sec: float) -> list[str]:
    engine, cache = Engine(), BuildCache()
    engine.check()
    in_use = cache.prune(older_than_sec)
    removed = []
    with engine_faults():
        # Other users of the engine have caches, and so images, of their own.
        ours = engine.api.images(REPOSITORY, filters={"label": cache.label})
        tags = (tag for image in ours for tag in image["RepoTags"] or ())
        for name in (tag.removeprefix("localhost/") for tag in tags):  # As Podman names them.
            if name.startswith(f"{REPOSITORY}:") and name not in in_use:
                with suppress(APIError):  # A container still uses it.
                    engine.api.remove_image(name)
                    removed.append(name)
    return removed

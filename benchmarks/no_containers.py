"""A conftest.py under which trials start no container, to make large jobs quickly.

Nothing is run, and four in five rewards are 1.
"""

import io
import random
import sys
import tarfile
from contextlib import nullcontext

import pytest

from pytest_harbor import Environment

_chance = random.Random(sys.argv[-1])  # Seeded by the last option, which names the job.


class Nowhere(Environment):
    workdir = "/"

    def __init__(self, spec):
        self.spec = spec

    def get_archive(self, path):
        if not path.endswith("/reward.txt"):
            raise FileNotFoundError(path)
        header = tarfile.TarInfo("reward.txt")
        header.size = 1
        reward = b"1" if _chance.random() < 0.8 else b"0"
        return nullcontext(io.BytesIO(header.tobuf() + reward.ljust(tarfile.BLOCKSIZE)))

    def run_command(self, command, stdout, stderr):
        return 0

    def _nothing(self, *_):
        pass

    start = stop = set_network = put_archive = _nothing


@pytest.fixture
def harbor_env_factory():
    return lambda task, spec: Nowhere(spec)

"""Turns an uncaught error of an agent's code into a trial's error, and shows it only once."""

import os
import sysconfig
import traceback
from pathlib import Path

from pytest_harbor.context import RunContext
from pytest_harbor.environments.images.records import BuildCache
from pytest_harbor.errors import SuspectError

_MOST_FRAMES = 5
_OURS = str(Path(__file__).parents[2]) + os.sep


class AgentCrashError(SuspectError):
    """The agent's own Python code raised an error. It is stored under that error's name."""

    def __init__(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (_OURS, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        self._frames = (own or frames)[-_MOST_FRAMES:]
        self._name = type(error).__name__
        self.traceback = "".join(traceback.format_exception(error))
        last = self._frames[-1]
        super().__init__(f"{error} ({Path(last.filename).name}:{last.lineno})".lstrip())

    @property
    def name(self) -> str:
        return self._name

    def show_once(self, agent: str, host: RunContext) -> None:
        """Show the agent's own frames, unless another trial of the job has crashed in the same."""
        frames = "".join(traceback.format_list(self._frames))
        if BuildCache().is_first(f"{host.job_id} {self.name} {frames}"):
            host.announce(
                f"{agent} raised {self.name}; a trial's exception.txt has the whole traceback\n"
                + frames.rstrip()
            )

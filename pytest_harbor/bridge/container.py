"""Reaches a container of one of Harbor's providers, by the little that all of them do alike."""

import base64
import posixpath
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, TypeVar

from harbor.environments.base import BaseEnvironment, ExecResult

from pytest_harbor import limits
from pytest_harbor.bridge.loop import Loop
from pytest_harbor.environments.container import ROOT, Command, Container, Sink
from pytest_harbor.errors import ContainerDiedError, EngineError
from pytest_harbor.text import tail

T = TypeVar("T")

_MISSING = 44
_KILLED = 128
# Linux takes 128 KiB in one argument, and providers quote a command several times over.
_LONGEST_INLINE = 16_000


class HarborContainer(Container):
    def __init__(self, remote: BaseEnvironment, loop: Loop, service: str | None = None) -> None:
        self.remote = remote
        self.loop = loop
        #: For every command.
        self.variables: dict[str, str] = {}
        self._service = service
        self._defaults: tuple[str, str] | None = None

    @property
    def workdir(self) -> str:
        return self._uid_and_folder()[1]

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.loop.run(work)
        except Exception as error:
            said = tail(str(error).encode())
            raise EngineError(f"the provider raised {type(error).__name__}:\n{said}") from None

    def run_command(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        """Send the output encoded, at the end, since providers merge, trim and decode it."""
        start = self._start_line(command)
        out, err, fence = _scratch_name(), _scratch_name(), uuid.uuid4().hex
        script = f"""(umask 077; : >{out}; : >{err}) || exit
            ({start}) </dev/null >{out} 2>{err}; code=$?
            for file in {out} {err}; do
                echo {fence}; tail -c {limits.LOG_BYTES} $file 2>/dev/null | base64
            done
            rm -f {out} {err}; echo {fence} $code {fence}"""
        if self._needs_file(script, command):
            script = self._from_file(script, command.user)
        done = self._exec(script, command.user)
        parts = (done.stdout or "").split(fence)[1:-1]
        if len(parts) == 3:
            stdout(base64.b64decode(parts[0]))
            stderr(base64.b64decode(parts[1]))
            return int(parts[2])
        if done.return_code > _KILLED and not self._exec(":", command.user).return_code:
            return int(done.return_code)
        raise self._unusable(done)

    def put_archive(self, archive: IO[bytes]) -> None:
        name = self._upload(archive)
        self._as_root(f"tar -xpf {name} -C /; code=$?; rm -f {name}; exit $code")

    @contextmanager
    def get_archive(self, path: str) -> Iterator[IO[bytes]]:
        name, quoted = _scratch_name(), shlex.quote(path)
        folder, base = posixpath.split(path)
        pack = shlex.join(["tar", "-cf", "-", "-C", folder, "--", base or "."])
        script = f"[ -e {quoted} ] || [ -L {quoted} ] || exit {_MISSING}; umask 077;"
        script += f" {pack} | head -c {2 * limits.DOWNLOAD_BYTES} >{name}"
        done = self._exec(script, ROOT)
        if done.return_code:
            raise FileNotFoundError(path) if done.return_code == _MISSING else self._unusable(done)
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "archive")
            self.call(self.remote.service_download_file(name, copy, service=self._service))
            self._as_root(f"rm -f {name}")
            if copy.is_symlink() or not copy.is_file():
                raise ContainerDiedError(f"the copy of {path} was replaced in the container")
            with copy.open("rb") as stream:
                yield stream

    def _start_line(self, command: Command) -> str:
        steps, odd = [["cd", command.cwd or self.workdir]], []
        for name, value in {**self.variables, **command.env}.items():
            if name.isascii() and name.isidentifier():  # A builtin has no command line to show.
                steps.append(["export", f"{name}={value}"])
            else:
                odd.append(f"{name}={value}")
        steps.append(["env", *odd, "sh" if self._service else "bash", "-c", command.script])
        return " && ".join(map(shlex.join, steps))

    def _needs_file(self, script: str, command: Command) -> bool:
        """Tell whether the command is too long or too secret for a command line or a log."""
        texts = [command.script, *command.env.values(), *self.variables.values()]
        has_secret = any(self.secrets.mask(text) != text for text in texts)
        return not self._service and (has_secret or len(script) > _LONGEST_INLINE)

    def _from_file(self, script: str, user: str | None) -> str:
        name = self._upload(BytesIO(script.encode(errors="surrogateescape")))
        self._as_root(f"chown {shlex.quote(user or self._uid_and_folder()[0])} {name}")
        return f'script=$(<{name}) && rm {name} && eval "$script"'

    def _upload(self, content: IO[bytes]) -> str:
        if self._service:
            raise EngineError(f"Harbor's providers cannot upload to the service {self._service}")
        name = _scratch_name()
        with tempfile.NamedTemporaryFile() as file:
            shutil.copyfileobj(content, file)
            file.flush()
            self.call(self.remote.upload_file(file.name, name))
        return name

    def _uid_and_folder(self) -> tuple[str, str]:
        if self._defaults is None:
            done = self._exec("id -u && pwd", None)
            if done.return_code:
                raise self._unusable(done)
            uid, folder = (done.stdout or "").splitlines()[-2:]
            self._defaults = uid, folder
        return self._defaults

    def _as_root(self, script: str) -> None:
        if (done := self._exec(script, ROOT)).return_code:
            raise self._unusable(done)

    def _exec(self, script: str, user: str | None) -> ExecResult:
        who = "root" if user == ROOT else int(user) if user and user.isdigit() else user
        return self.call(self.remote.service_exec(script, service=self._service, user=who))

    def _unusable(self, done: ExecResult) -> ContainerDiedError:
        said = tail(f"{done.stdout or ''}{done.stderr or ''}".encode())
        return ContainerDiedError(
            f"the container is not usable (exit code {done.return_code}):\n{said}"
        )


def _scratch_name() -> str:
    return f"/tmp/.pytest-harbor-{uuid.uuid4().hex}"

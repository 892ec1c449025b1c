"""Deals with scripts as Windows editors and zip files leave them. Files on disk never change.

Only the scripts that we start are repaired: `test.sh`, `solve.sh` and a step's `setup.sh`. Any
other file may be a fixture, or the very thing that the agent has to mend, so it stays as it is.
Where that would make right work fail, the task is refused. Where it only might, a miss is unscored.
"""

import codecs
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_harbor import limits
from pytest_harbor.tasks import files, shell
from pytest_harbor.tasks.discovery import link_in_text
from pytest_harbor.tasks.problems import Problem, damaged_file, file_problem

_SHELLS = ("bash", "sh", "dash", "source", ".")
_OWN_FOLDER = re.compile(r"\$\((cd )?(\$\()?(dirname|realpath) .*\)|\$\{(0|BASH_SOURCE\S*)%/\*\}")
_SPAWNED = re.compile(r"""\b(?:run|call|check_\w+|Popen|system)\(\s*\[?\s*["'](/[\w./-]+)""")
_STRIPS_CR = re.compile(r"dos2unix|fromdos|\\r|\\015")
_SETS_MODE = re.compile(r"chmod|\binstall\s+-\w*m\s*\d")
#: A line with one of these may reach a file without naming it.
_MANY_FILES = re.compile(r"\*|\$[\w{(]|\{\}|xargs| -R|--chmod")
#: No program that reads these cares how their lines end.
_INDIFFERENT = re.compile(
    r"\.(docker|git|harbor)ignore|\.gitattributes|README(\.md)?|requirements[\w-]*\.txt"
    r"|docker-compose\.yaml|test_\w+\.py|\w+_test\.py|conftest\.py"
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_BYTES = 1024
_LF_FIX = (
    "convert it to LF (in git: `* text=auto eol=lf` in .gitattributes, then check the task out"
    " again)"
)


def is_script(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > limits.SCRIPT_BYTES:
        return False
    return path.suffix == ".sh" or _start(path).removeprefix(codecs.BOM_UTF8).startswith(b"#!")


def is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def repair(content: bytes) -> bytes:
    """Return a script without its byte order mark and its Windows or old Mac line endings."""
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in content:
        return content.replace(b"\r", b"\n")
    return content.replace(b"\r\n", b"\n") if _ends_lines_with_crlf(content) else content


def repaired(path: Path) -> bytes:
    return repair(path.read_bytes())


def repairs(script: Path) -> list[str]:
    """List what is done to a script that we start, on its way into the container."""
    content = script.read_bytes()
    body = content.removeprefix(codecs.BOM_UTF8)
    done = {
        "removed its byte order mark": body != content,
        "changed its line endings to LF": repair(body) != body,
        "made it executable": not is_executable(script),
    }
    return [action for action, is_needed in done.items() if is_needed]


def has_crlf(path: Path) -> bool:
    """Tell whether `path` is a text file with Windows line endings."""
    start = _start(path) if path.is_file() else b""
    return b"\0" not in start and b"\r\n" in start and _ends_lines_with_crlf(start)


def crlf_problem(candidates: Iterable[Path], witness: Path, *, fatal: bool) -> Iterator[Problem]:
    """Report the CRLF files among `candidates`, given a `witness` that suggests a conversion."""
    found = [path for path in candidates if _minds_line_endings(path) and has_crlf(path)]
    if found:
        more = f", and {len(found) - 1} more files" if len(found) > 1 else ""
        message = (
            f"has CRLF line endings, like {witness.name}{more}. That looks like a Windows checkout,"
            f" in which right work can fail, and we change no such file; {_LF_FIX}. If its CRLF is"
            f" meant, save {witness.name} with LF."
        )
        yield (file_problem if fatal else damaged_file)(found[0], message)


def placeholders(paths: Iterable[Path]) -> Iterator[Problem]:
    """Report the files that a checkout left in place of a link or of a file in Git LFS."""
    for path in paths:
        if not path.is_file() or path.stat().st_size > _LFS_POINTER_BYTES:
            continue
        if _start(path).startswith(_LFS_POINTER):
            yield damaged_file(path, "is a Git LFS pointer, not the file; run `git lfs pull`")
        elif (target := link_in_text(path)) and (
            ".." in target.parts or target.suffix == path.suffix
        ):
            yield damaged_file(
                path,
                "holds only a path, as a link does that git wrote as text; check the task out again"
                " with `git -c core.symlinks=true`. If the text is meant, end it with a newline.",
            )


def may_set_mode(code: str, script: Path) -> bool:
    """Tell whether a script's or a Dockerfile's `code` may make `script` executable."""
    return _may_mend(_SETS_MODE, code, script)


def unrunnable(script: Path, runner: str, code: str, *, directly: bool = False) -> Problem | None:
    """Say why a script that we do not repair would fail when `runner` runs it, if it would.

    `code` is all that may have run before, and mended it.
    """
    if directly and not (is_executable(script) or may_set_mode(code, script)):
        fix = "run `chmod +x` on it, or call it through its interpreter"
        return file_problem(script, f"is not executable, and {runner} runs it; {fix}")
    if _may_mend(_STRIPS_CR, code, script):
        return None
    if has_crlf(script):
        return file_problem(script, f"has CRLF line endings, and {runner} runs it; {_LF_FIX}")
    if _start(script).startswith(codecs.BOM_UTF8):
        fix = "save it as UTF-8 without one"
        return file_problem(script, f"starts with a byte order mark, and {runner} runs it; {fix}")
    return None


@dataclass(frozen=True)
class ScriptCall:
    """Names a file that shell code runs."""

    path: str
    #: Otherwise it is handed to a shell, which needs no execute bit.
    is_direct: bool


def calls(commands: Iterable[shell.Command], own_folder: str) -> Iterator[ScriptCall]:
    """Yield the files that a script in `own_folder` runs. Paths are absolute where that is sure."""
    values: dict[str, str] = {}
    cwd = ""

    def expand(word: str) -> str:
        word = _OWN_FOLDER.sub(lambda _: own_folder, word)
        return re.sub(r"\$\{?(\w+)\}?", lambda use: values.get(use[1], use[0]), word)

    for command in commands:
        for word in command.words:
            if assignment := re.fullmatch(r"(\w+)=(.*)", word):
                # `A=$A$A` doubles with each line, and no path is longer than this.
                values[assignment[1]] = expand(assignment[2])[:4096]
        if command.is_nested and command.words[1:2] == ["in"]:  # It is the head of a `for`.
            values[command.words[0]] = next((expand(w) for w in command.words if "*" in w), "$")
            continue
        program, *rest = map(expand, command.arguments)
        operand = next((word for word in rest if not word.startswith("-")), "")
        if program == "cd":
            cwd = "" if command.is_nested or "$" in operand else posixpath.join(cwd, operand)
        elif posixpath.basename(program) in _SHELLS and operand and "-n" not in rest:
            yield ScriptCall(posixpath.normpath(posixpath.join(cwd, operand)), is_direct=False)
        elif "/" in program:
            yield ScriptCall(posixpath.normpath(posixpath.join(cwd, program)), is_direct=True)


@dataclass(frozen=True)
class Upload:
    """Holds a folder as a container gets it, with the script in it that we start."""

    #: Its place in the container. A step's workdir has none that is known.
    target: str
    entry: str
    sources: Mapping[str, Path]
    #: Code that has run before, and may have mended its files.
    prelude: str = ""

    @property
    def has_script(self) -> bool:
        return self.entry in self.sources and self.script.is_file()

    @property
    def script(self) -> Path:
        return self.sources[self.entry]

    def problems(self) -> Iterator[Problem]:
        """Yield why the entry script, or a helper that it runs, would not run."""
        if self.script.stat().st_size > limits.SCRIPT_BYTES:
            size = limits.SCRIPT_BYTES // limits.MIB
            yield file_problem(self.script, f"is larger than the limit of {size} MiB")
        elif problem := _utf16(self.script):
            yield problem
        else:
            yield from self._helper_problems()

    def _helper_problems(self) -> Iterator[Problem]:
        pending, seen, code = [self.entry], {self.entry}, self.prelude
        if self.target == "/tests":
            pending += (name for name in self.sources if name.endswith(".py"))
        while pending:
            runner = pending.pop(0)
            text = files.read_script(self.sources[runner])
            code += f"\n{text}"
            for call in self._calls(runner, text):
                name = call.path.removeprefix(f"{self.target}/") if self.target else call.path
                if "*" in name:
                    yield from self._glob_problems(call, runner, code)
                if name not in self.sources or not self.sources[name].is_file():
                    continue
                problem = unrunnable(self.sources[name], runner, code, directly=call.is_direct)
                if problem and name != self.entry:
                    yield problem
                if name not in seen and (name.endswith(".sh") or not call.is_direct):
                    seen.add(name)
                    pending.append(name)

    def _glob_problems(self, call: ScriptCall, runner: str, code: str) -> Iterator[Problem]:
        """Report the scripts that a loop would fail to run, unless it passes over them."""
        direct = call.is_direct and not re.search(r"(\[|\btest) (! )?-x ", code)
        for name, path in self.sources.items():
            if name != self.entry and PurePosixPath(self.target, name).match(call.path):
                problem = is_script(path) and unrunnable(path, runner, code, directly=direct)
                if problem:
                    yield damaged_file(path, problem.message)

    def _calls(self, runner: str, text: str) -> Iterator[ScriptCall]:
        found: Iterator[ScriptCall]
        if runner.endswith(".py"):
            found = (ScriptCall(path, is_direct=True) for path in _SPAWNED.findall(text))
        else:
            folder = posixpath.dirname(posixpath.join(self.target, runner)) or "."
            found = calls(shell.parse(text), folder)
        # Elsewhere, a relative path names a file of the agent's.
        return (call for call in found if call.path.startswith(self.target))


def _may_mend(action: re.Pattern[str], code: str, script: Path) -> bool:
    lines = filter(action.search, code.replace("\\\n", " ").splitlines())
    return any(script.name in line or _MANY_FILES.search(line) for line in lines)


def _utf16(script: Path) -> Problem | None:
    start = _start(script)
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]
    return file_problem(script, "is UTF-16 text; save it as UTF-8") if is_wide else None


def _ends_lines_with_crlf(content: bytes) -> bool:
    # A few CRLFs after a clean first line are data that the file means to hold.
    mostly = 2 * content.count(b"\r\n") >= content.count(b"\n")
    return mostly or content.partition(b"\n")[0].endswith(b"\r")


def _minds_line_endings(path: Path) -> bool:
    if path.name == "Dockerfile":
        return "<<" in files.read_script(path)  # A heredoc keeps its CRs.
    return not _INDIFFERENT.fullmatch(path.name)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(65536)

"""Tells when a verifier missed because its own install failed, and so never tested the work."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

_INSTALLERS = {
    "system": r"\b(?:apt|apt-get|dnf|yum)\s+(?:-\S+\s+)*install\b|\bapk\s+(?:-\S+\s+)*add\b",
    "pip": r"\b(?:pip[\d.]*|pipx)\s+(?:-\S+\s+)*install\b",
    "uv": r"\buvx\b|\buv\s+(?:add|pip\s+install|tool\s+\w+|run(?=.*\s(?:--with|-w)\b))",
    "npm": r"\b(?:npm|pnpm|yarn)\s+(?:install|i|add)\b",
    "download": r"\b(?:curl|wget)\b(?=[^;&\n]*\|\s*(?:sudo\s+)?(?:env\s+\S+\s+)?(?:ba)?sh\b)",
}
#: What each installer prints when it gives up.
_FAILURES = {
    "system": r"^(?:E: (?:Unable to|Failed to|Package|Could not|Sub-process)|ERROR: unable to"
    r"|Error: (?:Unable to|Failed to)).*",
    "pip": r"^(?:ERROR: (?:No matching distribution|Could not (?:find|install))"
    r"|error: externally-managed-environment).*",
    "uv": r"^\W*(?:error: )?(?:Failed to (?:fetch|download|prepare)|No solution found"
    r"|Request failed).*",
    "npm": r"^npm (?:ERR!|error) code (?:ENOTFOUND|EAI_AGAIN|ECONN\w+|ETIMEDOUT|E\d+|ETARGET).*",
    "download": r"^(?:curl: \(\d+\)|wget: ).*",
}
#: Programs that come with a package whose name is not theirs.
_PROVIDES = {"uv": ("uvx",), "npm": ("npx",), "nodejs": ("node", "npm", "npx"), "pip": ("pip3",)}
#: These options of an installer are followed by a file or a place, not by a package.
_TAKES_PATH = re.compile(r"-[rceit]|--(requirement|constraint|editable|target|prefix|index-url)")
_REPORT = re.compile(
    r"--(?:ctrf|junit-?xml|json-report-file|outputFile|report-log)[= ]+[\"']?(/[\w./-]+)(?![$\w])"
)
#: A runner that has said this has started, and may have run the agent's code since.
_RUNNER_STARTED = re.compile(
    r"^=+ test session starts =+$|^Ran \d+ tests? in |^(?:\d+ \w+,? )+in [\d.]+s", re.MULTILINE
)
_NOT_FOUND = re.compile(
    r"^/tests/\S+: (?:line )?\d+: ([\w.+-]+): (?:command )?not found$", re.MULTILINE
)
_NO_MODULE = re.compile(r"^(/\S*python[\d.]*): No module named (\w+)$", re.MULTILINE)


@dataclass(frozen=True)
class Installs:
    """What a verifier's shell scripts install by name. A local project does not count."""

    shell: str

    @cached_property
    def _by_installer(self) -> dict[str, set[str]]:
        code = re.sub(r"(?m)^\s*#.*", "", self.shell).replace("\\\n", " ")
        found: dict[str, set[str]] = {}
        for installer, pattern in _INSTALLERS.items():
            for match in re.finditer(rf"(?:{pattern})([^;&|>#\n]*)", code):
                if names := _package_names(installer, match[1].split()):
                    found.setdefault(installer, set()).update(names)
        return found

    @cached_property
    def packages(self) -> set[str]:
        return {name for names in self._by_installer.values() for name in names}

    def of(self, *installers: str) -> set[str]:
        """Return the packages of these installers: system, pip, uv, npm or download."""
        return {name for each in installers for name in self._by_installer.get(each, ())}

    def provides(self, program: str) -> bool:
        """Return whether one of the packages is named after the program, as in python3-pytest."""
        stem = re.sub(r"[-.\d]+$", "", program.lower())
        for package in self.packages:
            parts = {package, *package.split("-")}
            parts |= {each for part in parts for each in _PROVIDES.get(part, ())}
            if {program.lower(), stem} & parts:
                return True
        return False

    def failure(self, output: str, succeeds: Callable[[str], bool]) -> str | None:
        """Return the evidence that an install failed and that the tests therefore never ran.

        `succeeds` runs a command where the verifier ran. The agent's code can print anything, so
        no line of the output counts until the container confirms it.
        """
        if not self.packages or _RUNNER_STARTED.search(output):
            return None
        for program in _NOT_FOUND.findall(output):
            look = f'PATH="$PATH:$HOME/.local/bin" command -v {program}'
            if self.provides(program) and not succeeds(look):
                return f"{program} was never installed"
        for python, module in _NO_MODULE.findall(output):
            if self.provides(module) and not succeeds(
                f"{shlex.quote(python)} -c 'import {module}'"
            ):
                return f"{module} was never installed"
        reports = _REPORT.findall(self.shell)
        said = self._complaint(output)
        if said and reports and not any(succeeds(f"test -e {report}") for report in reports):
            return f"it wrote no {reports[0]}, after `{said.strip()[:200]}`"
        return None

    def _complaint(self, output: str) -> str | None:
        for installer, names in self._by_installer.items():
            for line in re.findall(_FAILURES[installer], output, re.MULTILINE):
                # What pip misses for the agent's own project is the agent's mistake.
                missed = re.search(r"(?:found for|the requirement) ([\w.-]+)", line)
                if not missed or missed[1].lower().replace("_", "-") in names:
                    return str(line)
        return None


def _package_names(installer: str, words: list[str]) -> set[str]:
    if installer == "download":
        parts = {part for word in words if "://" in word for part in re.split(r"[/.]", word)}
        return parts - {"", "http:", "https:", "sh", "com", "org", "install"}
    names = (
        re.fullmatch(r"(@?[A-Za-z][\w.+-]*(?:(?<=\w)/[\w.-]+)?)([\[<>=!~@].*)?", word.strip("\"'"))
        for before, word in zip(["", *words], words, strict=False)
        if not _TAKES_PATH.fullmatch(before)
    )
    found = (name[1].lower().replace("_", "-") for name in names if name)
    return {name for name in found if "/" not in name or name.startswith("@")}

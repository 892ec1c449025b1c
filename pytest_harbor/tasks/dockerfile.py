"""Reads a Dockerfile's instructions, and finds the images that it builds on."""

import posixpath
import re
from collections.abc import Iterator, Mapping

_HEREDOC = re.compile(r"""(?<!<)<<-?\s*["']?([A-Za-z_]\w*)""")
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-([^}]*))?\}|(\w+))")
_COPIED_FROM = re.compile(r"(?:--|[=,])from=([^\s,]+)")


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield a Dockerfile's or script's numbered lines, joined, less comments and heredocs."""
    lines = enumerate(text.splitlines(), 1)
    possible_ends = {line.strip() for line in text.splitlines()}
    pending, first = "", 0
    for number, line in lines:
        if line.lstrip().startswith("#") or not line.strip():
            continue
        first = first or number
        if line.rstrip().endswith("\\"):
            pending += line.rstrip()[:-1]
            continue
        whole = (pending + line).strip()
        yield first, whole
        pending, first = "", 0
        for end in _HEREDOC.findall(whole):
            if end in possible_ends:  # Otherwise it is a shift, or part of a string.
                next((body for _, body in lines if body.strip() == end), None)


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    """Yield each keyword, in capitals, with its arguments."""
    for _, line in logical_lines(dockerfile):
        keyword, *rest = line.split(maxsplit=1)
        yield keyword.upper(), "".join(rest)


def shell_form(arguments: str) -> str:
    """Return the command of a RUN, ENTRYPOINT or HEALTHCHECK as shell code, even from a list."""
    code = re.sub(r"^(--\S+\s+)*(CMD\s+)?", "", arguments)
    if re.fullmatch(r"""\[(\s*["']|[/\w]).*\]""", code):
        code = " ".join(re.findall(r"""[^\s"',\[\]]+""", code))
    return re.sub(r"^(CMD(-SHELL)? )?(\S*sh -\w*c )?", "", code)


def copied_names(dockerfile: str) -> list[str]:
    """List the paths and globs that COPY and ADD take from the build context."""
    found = []
    for keyword, text in instructions(dockerfile):
        if keyword in ("COPY", "ADD") and "--from" not in text:
            words = [word for word in re.findall(r'[^\s",\[\]]+', text) if word[:2] != "--"]
            found += [posixpath.normpath(word).lstrip("/") or "." for word in words[:-1]]
    return found


def base_images(dockerfile: str, build_args: Mapping[str, str]) -> list[str]:
    arguments: dict[str, str] = {}
    stages = {"scratch"}
    found = []

    def expand(text: str) -> str:
        return _VARIABLE.sub(lambda m: arguments.get(m[1] or m[3]) or m[2] or "", text)

    for keyword, text in instructions(dockerfile):
        words = [word for word in text.split() if not word.startswith("--")]
        if keyword == "ARG":
            for name, _, default in (word.partition("=") for word in words):
                arguments.setdefault(name, build_args.get(name, expand(default.strip("\"'"))))
        elif keyword == "FROM" and words:
            if (image := expand(words[0])).lower() not in stages:
                found.append(image)
            stages.update(alias.lower() for alias in words[2:])
        elif keyword in ("COPY", "RUN"):
            flags = re.findall(r"^(?:--\S+\s+)*", text)[0]
            sources = map(expand, _COPIED_FROM.findall(flags))
            found += [name for name in sources if name.lower() not in stages and not name.isdigit()]
    return list(dict.fromkeys(filter(None, found)))

"""Walks YAML as nodes, which know their lines and need no tag to be understood."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.problems import Keys, file_problem


def documents_of(text: str, file: Path) -> list[Node]:
    try:
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        place = f" (at line {line})" if line else ""
        said = f"is not valid YAML: {getattr(error, 'problem', error)}{place}; correct it"
        raise TaskError(file_problem(file, said, line=line)) from None


def line_of(documents: list[Node], keys: Keys) -> int:
    """Return the line of the value below `keys`, or of as many of them as the file has."""
    nodes, line = documents, 1
    for key in keys:
        if nodes := values_of(nodes, str(key)):
            line = nodes[0].start_mark.line + 1
    return line


def pairs_of(nodes: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """Yield the entries of mappings, and of all that they merge in, even where overridden."""
    pending, seen = list(nodes), set()
    while pending:
        node = pending.pop()
        if isinstance(node, MappingNode) and id(node) not in seen:
            seen.add(id(node))
            for key, value in node.value:
                if key.value == "<<" or key.tag.endswith(":merge"):
                    pending += items_of([value])
                elif isinstance(key, ScalarNode):
                    yield text_of(key), value


def values_of(nodes: Iterable[Node], key: str) -> list[Node]:
    return [value for name, value in pairs_of(nodes) if name == key]


def items_of(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from node.value if isinstance(node, SequenceNode) else [node]


def paths_of(nodes: Iterable[Node]) -> list[str]:
    """Return the strings in a path, a list of paths, or tables with a `path`."""
    found = list(items_of(nodes))
    found += items_of(values_of(found, "path"))
    return [text_of(item) for item in found if isinstance(item, ScalarNode)]


def text_of(scalar: ScalarNode) -> str:
    if scalar.tag.endswith(":binary"):
        return yaml.SafeLoader("").construct_yaml_binary(scalar).decode(errors="replace")
    return str(scalar.value)

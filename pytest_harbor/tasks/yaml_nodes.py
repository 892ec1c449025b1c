"""Walks YAML as nodes, which know their lines and need no tag to be understood."""

from collections.abc import Iterable, Iterator

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode


def pairs_of(nodes: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """The entries of mappings, and of all that they merge in, even where overridden."""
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
    """From a path, a list of them, or tables with a `path`."""
    found = list(items_of(nodes))
    found += items_of(values_of(found, "path"))
    return [text_of(item) for item in found if isinstance(item, ScalarNode)]


def text_of(scalar: ScalarNode) -> str:
    if scalar.tag.endswith(":binary"):
        return yaml.SafeLoader("").construct_yaml_binary(scalar).decode(errors="replace")
    return str(scalar.value)

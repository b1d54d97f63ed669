"""YAML read without YAML's guesses, so that `007`, `no` and `1e3` wait for a parameter's type."""

from typing import Any

import yaml

from trace_lib.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 500_000
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")
}


class Untyped(str):
    """Text as typed, without quotes, on the command line or in a sweep file."""


def parse_yaml(text: str) -> Any:
    """Lists, dicts, `str` for quoted text and `Untyped` for all other values."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return None if root is None else loader.value_of(root)
    except yaml.MarkedYAMLError as error:
        lines = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"line {' or '.join(map(str, lines))}: {cause}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(str(error).splitlines()[0]) from None


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.BaseLoader):
    depth = 0
    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _refusal(f"nested more than {MAX_DEPTH} deep", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def value_of(self, node: yaml.Node, depth: int = 0) -> Any:
        self.values += 1
        # Aliases can make a short file endless or enormous.
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            limit = f"more than {MAX_VALUES:,} values, or nested more than {MAX_DEPTH} deep"
            raise _refusal(limit, node.start_mark)
        if node.tag not in _STANDARD_TAGS:
            raise _refusal(f"the tag {node.tag} is not supported", node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Untyped(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.value_of(item, depth + 1) for item in node.value]
        mapping = {}
        for key_node, value_node in node.value:
            key = self.value_of(key_node, depth + 1)
            if not isinstance(key, str):
                raise _refusal("a key must be a name", key_node.start_mark)
            if key in mapping:
                raise _refusal(f"{key!r} is given twice", key_node.start_mark)
            mapping[key] = self.value_of(value_node, depth + 1)
        if isinstance(mapping.get("<<"), dict):
            return mapping.pop("<<") | mapping
        return mapping

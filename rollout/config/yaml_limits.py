"""A YAML loader that refuses a document whose aliases would fill the memory."""

from typing import Any

import yaml

MOST_CHARACTERS = 2_000_000
_CHARACTERS_PER_NODE = 20


class BoundedLoader(yaml.SafeLoader):
    """Nine lines that each name the one before nine times stand for 387 million values."""

    def get_single_data(self) -> Any:
        try:
            return super().get_single_data()
        except RecursionError:
            raise yaml.YAMLError("it is nested too deeply, or an anchor refers to itself") from None

    def construct_document(self, node: yaml.Node) -> Any:
        _size(node, {})
        return super().construct_document(node)


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """With every alias written out."""
    if node not in known:
        if isinstance(node, yaml.ScalarNode):
            size = len(node.value)
        elif isinstance(node, yaml.MappingNode):
            size = sum(_size(key, known) + _size(value, known) for key, value in node.value)
        else:
            size = sum(_size(item, known) for item in node.value)
        if size > MOST_CHARACTERS:
            cause = "this is too large once its aliases (*name) are written out; nest fewer of them"
            raise yaml.MarkedYAMLError(None, None, cause, node.start_mark)
        known[node] = size + _CHARACTERS_PER_NODE
    return known[node]

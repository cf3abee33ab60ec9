"""Changes YAML as text. Loading and dumping it would drop comments, and turn `no` into `false` and 1.10 into 1.1."""

import re
import sys
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

_ALIAS = "*"
_REST_OF_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)?")


class _Composer(yaml.BaseLoader):  # type: ignore[misc]
    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias stays a leaf in its own place. Its anchor's marks would point elsewhere."""
        if self.check_event(yaml.AliasEvent) and self.peek_event().anchor in self.anchors:
            event = self.get_event()
            return ScalarNode(_ALIAS, f"*{event.anchor}", event.start_mark, event.end_mark, _ALIAS)
        return super().compose_node(parent, index)


def compose(text: str) -> Any:
    return yaml.compose(text, _Composer)


def child(node: Any, key: str) -> Any:
    """None unless `node` is a mapping with that key. Of two, the last counts, as it does for a loader."""
    pairs = node.value if isinstance(node, MappingNode) else []
    return next((value for name, value in reversed(pairs) if name.value == key), None)


def items(node: Any) -> list[Any]:
    return node.value if isinstance(node, SequenceNode) else []


def scalar(node: Any) -> str | None:
    return node.value if isinstance(node, ScalarNode) and not is_null(node) else None


def is_null(node: Any) -> bool:
    return isinstance(node, ScalarNode) and node.style is None and node.value in ("", "~", "null", "Null", "NULL")


class Editor:
    """Each method returns the text after one change. Nodes are those of this text, which ends with a line break."""

    def __init__(self, text: str, newline: str) -> None:
        self.text, self.newline = text, newline
        self.root = compose(text)

    def add_to_list(self, mapping: Any, key: str, item: Any) -> str:
        """Append `item` to the list under `key`, which may be missing or null. So may the mapping, at the root."""
        if mapping is None:
            return self.text + self._block({key: [item]}, 0)
        if (node := child(mapping, key)) is None:
            return self._append(mapping, {key: [item]})
        if isinstance(node, SequenceNode):
            return self._append(node, [item])
        if node.value or mapping.flow_style:
            return self._splice(node.start_mark.index, node.end_mark.index, " " * (not node.value) + _flow([item]))
        place = self._next_line(node.end_mark.index)
        return self._splice(place, place, self._block([item], self._column(mapping)))

    def replace(self, node: Any, value: Any) -> str:
        text = _flow(value) if node.flow_style else self._block(value, node.start_mark.column).strip()
        return self._splice(node.start_mark.index, self._end(node), text)

    def remove(self, sequence: Any, index: int) -> str:
        """The sequence must keep at least one item."""
        node, following = sequence.value[index], sequence.value[index + 1 :]
        if not sequence.flow_style:
            dash = self.text.rindex("-", 0, node.start_mark.index)
            return self._splice(self._line_start(dash), self._next_line(self._end(node)), "")
        if following:
            return self._splice(node.start_mark.index, following[0].start_mark.index, "")
        return self._splice(self._end(sequence.value[index - 1]), self._end(node), "")

    def _append(self, collection: Any, more: Any) -> str:
        if not collection.flow_style:
            place = self._next_line(self._end(collection))
            return self._splice(place, place, self._block(more, self._column(collection)))
        place = self._end(_last(collection)) if collection.value else collection.end_mark.index - 1
        return self._splice(place, place, ", " * bool(collection.value) + _flow(more)[1:-1])

    def _end(self, node: Any) -> int:
        """A block's own end mark lies after the comments that follow it."""
        return node.end_mark.index if isinstance(node, ScalarNode) or node.flow_style else self._end(_last(node))

    def _column(self, block: Any) -> int:
        if isinstance(block, MappingNode):
            return block.value[0][0].start_mark.column
        dash = re.compile(r"(?:[&!]\S*|#.*|\s)*").match(self.text, block.start_mark.index)
        assert dash is not None
        return dash.end() - self._line_start(dash.end())

    def _line_start(self, place: int) -> int:
        return max(self.text.rfind(mark, 0, place) for mark in "\r\n") + 1

    def _next_line(self, place: int) -> int:
        rest = _REST_OF_LINE.match(self.text, place)
        return place if place == self._line_start(place) or not rest else rest.end()

    def _block(self, value: Any, column: int) -> str:
        lines = yaml.safe_dump(value, sort_keys=False, width=sys.maxsize).splitlines()
        return "".join(" " * column + line + self.newline for line in lines)

    def _splice(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]


def _last(collection: Any) -> Node:
    return collection.value[-1][1] if isinstance(collection, MappingNode) else collection.value[-1]


def _flow(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=True, width=sys.maxsize).strip()

"""Changes YAML as text. Loading and dumping it would drop comments, and turn `no` into `false` and 1.10 into 1.1.

A collection is in flow style if it has brackets or braces, and else in block style. An offset counts characters.
"""

import re
import sys
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

_ALIAS = "*"
_NULLS = ("", "~", "null", "Null", "NULL")
_REST_OF_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)?")
_ANCHORS_TAGS_AND_COMMENTS = re.compile(r"(?:[&!]\S*|#.*|\s)*")


class _Composer(yaml.BaseLoader):  # type: ignore[misc]
    """Builds a tree in which an alias, such as `*name`, is a scalar that knows its own place in the text.

    PyYAML would put the anchor's node there, whose marks point at the anchor, so an edit would land in the wrong place.
    """

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        if self.check_event(yaml.AliasEvent) and self.peek_event().anchor in self.anchors:
            event = self.get_event()
            return ScalarNode(
                tag=_ALIAS, value=f"*{event.anchor}", start_mark=event.start_mark, end_mark=event.end_mark, style=_ALIAS
            )
        return super().compose_node(parent, index)


def compose(text: str) -> Node | None:
    """Return the root of a tree of nodes that know their places in the text, or None if it has no content."""
    return yaml.compose(text, _Composer)


def child(node: Node | None, key: str) -> Node | None:
    """Return the value under a mapping's key, or None if `node` is no mapping or has no such key."""
    if not isinstance(node, MappingNode):
        return None
    for key_node, value_node in reversed(node.value):  # Of two equal keys the last counts, as it does for a loader.
        if key_node.value == key:
            return value_node
    return None


def items(node: Node | None) -> list[Node]:
    """Return a sequence's items, or none if `node` is no sequence."""
    return node.value if isinstance(node, SequenceNode) else []


def scalar(node: Node | None) -> str | None:
    """Return a scalar's text, or None if `node` is null or no scalar."""
    return node.value if isinstance(node, ScalarNode) and not is_null(node) else None


def is_null(node: Node | None) -> bool:
    return isinstance(node, ScalarNode) and node.style is None and node.value in _NULLS


class Editor:
    """Makes one change to a YAML text that ends with a line break.

    Each method returns the changed text, and leaves the editor as it is. The nodes that it takes must be from `root`.
    """

    def __init__(self, text: str, newline: str) -> None:
        self.text = text
        self.newline = newline
        self.root = compose(text)

    def add_to_list(self, mapping: MappingNode | None, key: str, item: Any) -> str:
        """Return the text with `item` at the end of the list under the mapping's `key`, which may be missing or null.

        `mapping` is None for the root of a text that has no content.
        """
        if mapping is None:
            return self.text + self._in_block_style({key: [item]}, indent=0)
        node = child(mapping, key)
        if node is None:
            return self._extend(mapping, {key: [item]})
        if isinstance(node, SequenceNode):
            return self._extend(node, [item])
        # The key's value is null. If that is written out, as with `~`, the list takes its place.
        if node.value:
            return self._splice(node.start_mark.index, node.end_mark.index, _in_flow_style([item]))
        # Nothing follows the key's colon, so the list goes after it, in the mapping's style.
        if mapping.flow_style:
            return self._splice(node.start_mark.index, node.end_mark.index, f" {_in_flow_style([item])}")
        new_lines = self._in_block_style([item], indent=self._indent_of(mapping))
        return self._insert(self._next_line_start(node.end_mark.index), new_lines)

    def replace(self, collection: Node, value: Any) -> str:
        """Return the text with `value` in place of a collection, and in its style."""
        if collection.flow_style:
            new_text = _in_flow_style(value)
        else:
            new_text = self._in_block_style(value, indent=collection.start_mark.column).strip()
        return self._splice(collection.start_mark.index, _end_of(collection), new_text)

    def remove(self, sequence: SequenceNode, index: int) -> str:
        """Return the text without one item of a sequence, which must keep at least one other."""
        item = sequence.value[index]
        if not sequence.flow_style:
            dash = self.text.rindex("-", 0, item.start_mark.index)
            return self._delete(self._line_start(dash), self._next_line_start(_end_of(item)))
        is_last = index == len(sequence.value) - 1
        if is_last:  # The comma before it goes too.
            return self._delete(_end_of(sequence.value[index - 1]), _end_of(item))
        return self._delete(item.start_mark.index, sequence.value[index + 1].start_mark.index)

    def _extend(self, collection: Node, additions: list[Any] | dict[str, Any]) -> str:
        """Return the text with more items at the end of a sequence, or more keys at the end of a mapping."""
        if not collection.flow_style:
            new_lines = self._in_block_style(additions, indent=self._indent_of(collection))
            return self._insert(self._next_line_start(_end_of(collection)), new_lines)
        without_brackets = _in_flow_style(additions)[1:-1]
        if collection.value:
            return self._insert(_end_of(_last_value(collection)), f", {without_brackets}")
        closing_bracket = collection.end_mark.index - 1
        return self._insert(closing_bracket, without_brackets)

    def _indent_of(self, block: Node) -> int:
        """Return the column of a block mapping's keys, or of a block sequence's dashes."""
        if isinstance(block, MappingNode):
            first_key, _ = block.value[0]
            return first_key.start_mark.column
        before_the_dash = _ANCHORS_TAGS_AND_COMMENTS.match(self.text, block.start_mark.index)
        assert before_the_dash is not None
        dash = before_the_dash.end()
        return dash - self._line_start(dash)

    def _line_start(self, offset: int) -> int:
        """Return the offset of the start of the line that `offset` lies in."""
        return max(self.text.rfind("\r", 0, offset), self.text.rfind("\n", 0, offset)) + 1

    def _next_line_start(self, offset: int) -> int:
        """Return the first offset from this one on at which a line starts."""
        if offset == self._line_start(offset):
            return offset
        rest_of_line = _REST_OF_LINE.match(self.text, offset)
        assert rest_of_line is not None
        return rest_of_line.end()

    def _in_block_style(self, value: Any, indent: int) -> str:
        lines = yaml.safe_dump(value, sort_keys=False, width=sys.maxsize).splitlines()
        return "".join(" " * indent + line + self.newline for line in lines)

    def _splice(self, start: int, end: int, new_text: str) -> str:
        return self.text[:start] + new_text + self.text[end:]

    def _insert(self, offset: int, new_text: str) -> str:
        return self._splice(offset, offset, new_text)

    def _delete(self, start: int, end: int) -> str:
        return self._splice(start, end, "")


def _end_of(node: Node) -> int:
    """Return the offset at which a node's content ends. A block's own end mark lies after the comments below it."""
    if isinstance(node, ScalarNode) or node.flow_style:
        return node.end_mark.index
    return _end_of(_last_value(node))


def _last_value(collection: Node) -> Node:
    """Return a sequence's last item, or the value under a mapping's last key."""
    if isinstance(collection, MappingNode):
        _, value = collection.value[-1]
        return value
    return collection.value[-1]


def _in_flow_style(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=True, width=sys.maxsize).strip()

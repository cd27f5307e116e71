"""Fills in promptfoo's Nunjucks templates, with Jinja, whose language Nunjucks copies."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from digline.core.wording import shorten
from digline.importing.document import Node

VARIABLE = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")
_SYNTAX = re.compile(r"\{[{%#]")


def has_syntax(text: str) -> bool:
    return bool(_SYNTAX.search(text))


def to_text(value: Any) -> str:
    """Writes a value as promptfoo does in a template."""
    if isinstance(value, list):
        return ",".join(map(to_text, value))
    if isinstance(value, str | Undefined):
        return str(value)
    return "" if value is None else dump(value)


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _join(items: Any, separator: str = "") -> str:
    if not isinstance(items, list) or any(isinstance(item, dict | list) for item in items):
        raise TypeError("`join` needs a list of texts or numbers")
    return separator.join(map(to_text, items))


def _measure(value: Any) -> int:
    """Counts a text in UTF-16 units, as JavaScript does."""
    return len(value.encode("utf-16-le")) // 2 if isinstance(value, str) else len(value)


_SURE_FILTERS: dict[str, Callable[..., Any]] = {
    "dump": dump,
    "join": _join,
    "length": _measure,
    "lower": str.lower,
    "upper": str.upper,
    "trim": str.strip,
}
_SURE_NODES = (nodes.Output, nodes.TemplateData, nodes.Name, nodes.Getattr, nodes.Getitem)


def _is_sure(part: nodes.Node) -> bool:
    """Tells whether this renders as in Nunjucks. Arithmetic, truth and comparison are Python's in Jinja."""
    if isinstance(part, nodes.Filter):
        return part.name in _SURE_FILTERS and (part.name == "join" or not part.args)
    if isinstance(part, nodes.Const):
        return type(part.value) in (str, int)
    return isinstance(part, _SURE_NODES)


class _Nunjucks(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Reads data only, as JavaScript would: `order.items` is a key, and never a method of Python's."""
        if attribute == "length" and isinstance(obj, str | list):
            return _measure(obj)
        if isinstance(obj, dict):
            return obj.get(attribute, self.undefined(obj=obj, name=attribute))
        return super().getattr(obj, attribute)


def render(node: Node, variables: Mapping[str, Any], *, is_prompt: bool = False) -> Any:
    """Returns a value with each of its texts filled in. The environment, which holds keys, is never read.

    Only a prompt may have logic, or lack a variable. Elsewhere a slight difference could weaken a check.
    """
    if isinstance(node.value, list):
        items = map(node.holding, node.value)
        return [render(item, variables, is_prompt=is_prompt) for item in items]
    if not isinstance(node.value, str) or not has_syntax(node.value):
        return node.value
    undefined = Undefined if is_prompt else StrictUndefined
    engine = _Nunjucks(undefined=undefined, finalize=to_text, keep_trailing_newline=True)
    engine.filters.update({"dump": dump} if is_prompt else _SURE_FILTERS)
    try:
        if is_prompt or all(map(_is_sure, engine.parse(node.value).find_all(nodes.Node))):
            return engine.from_string(node.value).render({"null": None, **variables})
    except Exception as error:  # A template can raise whatever an expression can.
        raise node.gap(f"its template cannot be filled in: {shorten(str(error))}") from None
    raise node.gap("promptfoo may fill in this template's logic differently. Write the value out")

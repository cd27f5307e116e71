"""Writes new cases as a cases file spells its own, and puts them at the end of its list.

A case's record is first mapped back to the file's columns. Its text is then spliced into the file's, which is
never written anew, so every byte that was there stays. Whatever cannot be done so raises `Refusal`.
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from digline._util.files import read_bytes
from digline.core.data import WrittenFloat
from digline.core.errors import Refusal
from digline.load.cases.columns import CasePart, ColumnMapper, find_path
from digline.load.cases.options import TABLE_FIELDS
from digline.load.locations import KeyPath
from digline.run.suite import WrittenCases

Record = dict[str, Any]
_PUNCTUATION = re.compile(r"[\s,:\ufeff]*")


def map_back(record: Record, written: WrittenCases) -> tuple[Record, list[str]]:
    """Returns a case under the file's own names, and the fields for which the file has no place."""
    if written.columns is None and not written.titles:
        return record, []
    values: dict[CasePart, Any] = {}
    for field, value in record.items():
        if field in TABLE_FIELDS:
            values |= {CasePart(field, key): member for key, member in value.items()}
        else:
            values[CasePart(field)] = value
    row: Record = {}
    unplaced = []
    for part, value in values.items():
        steps = _find_place(part, written)
        if not steps or any(isinstance(step, int) for step in steps):
            unplaced.append(part.key or part.field)
            continue
        table = row
        for step in steps[:-1]:
            table = table.setdefault(str(step), {})
        table[str(steps[-1])] = value
    return row, unplaced


def _find_place(part: CasePart, written: WrittenCases) -> KeyPath:
    columns = written.columns or {}
    mapper = ColumnMapper(columns, written.variables, bool(written.titles), parse=False)
    within = (part.key,) if part.key else ()
    for name, rest in ((f"{part.field}.{part.key}", ()), (part.field, within)):
        if name in columns:
            head, *tail = columns[name].split(".")
            found = find_path(written.example, columns[name])
            return (*(found[0] if found else (head, *tail)), *rest)
    titles = {mapper.find_part(title): title for title in written.example if title not in columns.values()}
    if part in titles:
        return (titles[part],)
    if CasePart(part.field) in titles:
        return (titles[CasePart(part.field)], *within)
    if not written.titles and part.field in mapper.fields:
        return (part.field, *within)
    return ()


def format_rows(rows: Sequence[Record], written: WrittenCases, newline: str = "\n") -> str:
    """Returns the text of cases that `map_back` gave, with no line end after the last."""
    if written.titles:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=written.separator, lineterminator=newline)
        for row in rows:
            cells = [row.get(title.strip(), "") for title in written.titles]
            writer.writerow(cell if isinstance(cell, str) else format_value(cell) for cell in cells)
        return text.getvalue().removesuffix(newline)
    suffix = written.file.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return newline.join(line for row in rows for line in _format_yaml_item(row))
    between = "," if suffix == ".json" else ""
    return (between + newline).join(map(format_value, rows))


def format_value(value: object, indent: str = "") -> str:
    """Returns JSON, which YAML reads alike. A number such as 19.90 keeps its spelling."""
    if isinstance(value, Mapping):
        members = [f"{format_value(str(key))}: {format_value(item, indent)}" for key, item in value.items()]
        opening, closing = "{", "}"
    elif isinstance(value, list | tuple):
        members = [format_value(item, indent) for item in value]
        opening, closing = "[", "]"
    elif isinstance(value, WrittenFloat):
        return str(value)
    else:
        # YAML takes no such character as it is, and does not join JSON's escapes of an emoji.
        text = json.dumps(value, ensure_ascii=False)
        return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda odd: f"\\u{ord(odd[0]):04x}", text)
    if not (indent and members):
        return opening + ", ".join(members) + closing
    inside = ("\n" + ",\n".join(members)).replace("\n", f"\n{indent}")
    return f"{opening}{inside}\n{closing}"


def _format_yaml_item(row: Record) -> list[str]:
    lines = []
    for key, value in row.items():
        name = key if key.isidentifier() else format_value(key)
        if key == "turns":
            lines += [f"{name}:", *(f"  - {format_value(turn)}" for turn in value)]
        else:
            lines.append(f"{name}: {format_value(value)}")
    return [f"- {lines[0]}", *(f"  {line}" for line in lines[1:])]


def extend(written: WrittenCases, rows: Sequence[Record]) -> tuple[bytes, bytes]:
    """Returns the file's bytes as they are, and with these cases."""
    suffix = written.file.suffix.lower()
    if suffix == ".xlsx":
        raise Refusal("a workbook is only read.")
    before = read_bytes(written.file)
    encoding = _find_plain_encoding(before, written.encoding)
    text = before.decode(encoding)
    line_end = re.search(r"\r\n|\r|\n", text)
    newline = line_end[0] if line_end else "\n"
    if suffix == ".json":
        place, added = _extend_json(text, written.list_path, rows)
        added = added.replace("\n", newline)
    else:
        place, indent = len(text), ""
        if suffix in (".yaml", ".yml"):
            place, indent = _find_yaml_end(text, written.list_path)
        added = indent + format_rows(rows, written, newline + indent)
        added = added + newline if text.endswith(("\r", "\n"), 0, place) else newline + added
    try:
        # Some encodings have two spellings of a character, so only the new text is encoded.
        cut = len(before) - len(text[place:].encode(encoding))
        return before, before[:cut] + added.encode(encoding) + before[cut:]
    except UnicodeError:
        raise Refusal(f"{encoding} lacks some of their characters. Save the file as UTF-8.") from None


def _find_plain_encoding(data: bytes, declared: str | None) -> str:
    """Returns the file's encoding in the form that neither drops a byte-order mark nor writes one."""
    name = codecs.lookup(declared or json.detect_encoding(data)).name.removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return f"{name}-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else f"{name}-le"
    return name


def _extend_json(text: str, list_path: KeyPath, rows: Sequence[Record]) -> tuple[int, str]:
    """Returns the place after the list's last item, and the text to put there, laid out as the first is."""

    def skip(place: int) -> int:
        gap = _PUNCTUATION.match(text, place)
        return gap.end() if gap else place

    read = json.JSONDecoder().raw_decode
    start = skip(0)
    for step in list_path:
        if isinstance(step, int):
            raise Refusal("its cases are inside another list.")
        key, end = read(text, skip(start + 1))
        while key != step:
            key, end = read(text, skip(read(text, skip(end))[1]))
        start = skip(end)
    items, end = read(text, start)
    place = len(text[: end - 1].rstrip())
    layout = re.compile(r"\[\s*?(?:\n([ \t]*))?\{(?:\r?\n([ \t]*))?").match(text, start)
    outer, inner = layout.groups() if layout else (None, None)
    gap = " " if outer is None else f"\n{outer}"
    indent = (inner or "").removeprefix(outer) if outer is not None else ""
    added = "".join(f",{gap}" + format_value(row, indent).replace("\n", gap) for row in rows)
    return place, added if items else added[1:]


def _find_yaml_end(text: str, list_path: KeyPath) -> tuple[int, str]:
    """Returns the start of the line after the list, and the indent of its items."""
    import yaml  # It is slow to import.

    node = yaml.compose(text, yaml.SafeLoader)
    for step in list_path:
        if isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value == step), None)
    if not isinstance(node, yaml.SequenceNode) or node.flow_style:
        raise Refusal("its list is not written with a `-` before each case.")
    dash = re.compile(r"^\ufeff?( *)-\s", re.MULTILINE).search(
        text, text.rfind("\n", 0, node.start_mark.index) + 1
    )
    indent = dash[1] if dash else ""
    if node.end_mark.index == len(text):
        return len(text), indent
    # The comments and blank lines above the next key belong to that key.
    lines = text[: node.end_mark.index - node.end_mark.column].splitlines(keepends=True)
    while not lines[-1].strip() or lines[-1][: len(indent) + 1].lstrip().startswith("#"):
        lines.pop()
    return len("".join(lines)), indent

"""Turns a table's rows into the records that a JSON cases file would hold."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

from digline.core.fields import parameters
from digline.core.wording import near_miss
from digline.load.json_text import read_json
from digline.load.places import Place
from digline.load.tables import Row, read_table
from digline.run.case import Case

_FIELDS = parameters(Case)
_BAGS = ("vars", "metadata")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class Column:
    field: str
    key: str | None = None
    """Set when the column fills one key of `vars` or `metadata`, not the whole field."""


def table_records(text: str, place: Place, variables: Set[str] | None) -> Iterator[tuple[Any, Place]]:
    """`variables` are those that the target reads, or None when a broken target cannot say."""
    if table := read_table(text, place):
        header, rows = table
        columns = _columns(header, rows, variables, place.on_line(header.line))
        for row in rows:
            yield _record(row, columns, place), place.on_line(row.line)


def _columns(header: Row, rows: list[Row], variables: Set[str] | None, place: Place) -> dict[int, Column]:
    columns: dict[int, Column] = {}
    for index, title in enumerate(cell.strip() for cell in header.cells):
        if not title:
            if any("".join(row.cells[index : index + 1]).strip() for row in rows):
                place.report(f"column {index + 1} has values and no name. Name it, or remove it.")
        elif (column := _column(title, variables, place)) in columns.values():
            place.report(f"two columns both set `{column.key or column.field}`. Rename or remove one.")
        else:
            columns[index] = column
    return columns


def _column(title: str, variables: Set[str] | None, place: Place) -> Column:
    head, dot, key = (part.strip() for part in title.partition("."))
    field = _folded(head)
    if field in _FIELDS and not dot:
        return Column(field)
    if field == "metadata" and key:
        # A header whose `metadata` was capitalised has had its key capitalised too.
        return Column(field, key if head == field else _folded(key))
    if field == "vars" and key:
        return Column(field, _variable(key, variables or set()))
    name = _variable(title, variables or set())
    if variables is not None and name not in variables and (close := near_miss(field, _FIELDS, 0.75)):
        meant = f"{close}.{key}" if key and close in _BAGS else close
        place.report(
            f"the column `{title}` is not a case field, and no body or prompt uses it. "
            f"Did you mean `{meant}`? To keep it as a variable, name it `vars.{title}`."
        )
    return Column("vars", name)


def _variable(title: str, variables: Set[str]) -> str:
    """As the target spells it, so that `Order ID` fills `{order_id}`."""
    if title in variables:
        return title
    alike = [name for name in variables if _folded(name).replace("_", "") == _folded(title).replace("_", "")]
    return alike[0] if len(alike) == 1 else _folded(title)


def _folded(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.lower())


def _record(row: Row, columns: dict[int, Column], place: Place) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for index, column in columns.items():
        if column.key is None and row.cells[index].strip():
            record[column.field] = _field_value(column.field, row.cells[index], row.line, place)
    for index, column in columns.items():
        if column.key is not None and isinstance(bag := record.setdefault(column.field, {}), dict):
            if column.key in bag and row.cells[index]:
                message = f"`{column.key}` is set by its own column and by `{column.field}`. Remove one."
                place.on_line(row.line).report(message)
            bag.setdefault(column.key, row.cells[index])
    return record


def _field_value(field: str, cell: str, line: int, place: Place) -> Any:
    """Cells are text. Only a field that cannot be text reads its cell as something else."""
    if field == "expected":
        return cell
    cell, sort = cell.strip(), _FIELDS[field].schema.get("type")
    if sort == "boolean":
        return _BOOLEANS.get(cell.lower(), cell)
    if sort == "array" and not cell.startswith("["):
        return [cell]
    if sort in ("array", "object") or field == "calibration":
        return read_json(cell, place.at(entry=f"column `{field}`"), first_line=line)
    return cell

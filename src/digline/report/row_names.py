"""Finds the rows that a user means by `--row`, `--group`, `--tag` and `--check`.

A row has several spellings: as reports show it, as redacted output does, and as its node id ends. A name is
first looked up among those, so an id that holds `*` or `[` needs no quoting. Only a name that is no row's is
read as a shell's pattern. Whatever fits nothing is refused, since a typo must not choose less in silence.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple

from digline._util.hidden_ids import hide_ids, make_opaque
from digline.core.errors import Refusal
from digline.core.wording import find_near_miss
from digline.gate.rows import format_label
from digline.gate.spec import DRIFT_ROW, SuiteSpec
from digline.report.text import to_one_line
from digline.run.case import RUN
from digline.run.node_ids import escape_name, format_item_id


class RowName(NamedTuple):
    case: str
    check: str

    @property
    def label(self) -> str:
        return format_label(self.case, self.check)


def name_for_command(label: str) -> str:
    """Returns a name that `--row` cannot take for another row's."""
    case, _, check = label.rpartition("::")
    if "::" in case or case.endswith(":"):
        return f"{escape_name(case)}::{check}"
    return label


def match_rows(names: Iterable[str], rows: Collection[RowName], owner: str) -> dict[RowName, bool]:
    """Returns the rows that these names and patterns fit, each with whether it was named exactly.

    `owner` says what has the rows, for a refusal: "run 7", "the baseline's history".
    """
    spellings: dict[str, list[RowName]] = {}
    for row in dict.fromkeys(rows):
        for spelling in _list_spellings(row):
            spellings.setdefault(spelling, []).append(row)
    for name, fitting in spellings.items():
        # A row that has this very name comes before one that only escapes to it.
        spellings[name] = [row for row in fitting if f"{row.case}::{row.check}" == name] or fitting
    found: dict[RowName, bool] = {}
    for name in names:
        if len(spellings.get(name, ())) > 1:
            ways = " or ".join(f"`{format_item_id(*row)}`" for row in spellings[name])
            raise Refusal(f"`{name}` fits more than one row. Name each as its node id does: {ways}.")
        for spelling in _match(name, spellings, f"{owner} has no row"):
            for row in spellings[spelling]:
                found[row] = found.get(row, False) or spelling == name
    return found


def _list_spellings(row: RowName) -> list[str]:
    plain = f"{row.case}::{row.check}"
    redacted = format_label(make_opaque(row.case), row.check)
    spellings = [plain, row.label, name_for_command(row.label), redacted, format_item_id(*row)]
    return list(dict.fromkeys([*spellings, *map(to_one_line, spellings)]))


def _match(pattern: str, known: Collection[str], lacks: str) -> list[str]:
    if pattern in known:
        return [pattern]
    # Our own names hold brackets, so in `@run::drift[*]` they are first taken as written.
    for reading in (pattern.replace("[", "[[]"), pattern):
        if fitting := [name for name in known if fnmatchcase(name, reading)]:
            return fitting
    if close := find_near_miss(pattern, known, 0.6):
        raise Refusal(f"{lacks} `{pattern}`. Did you mean `{hide_ids(close)}`?")
    raise Refusal(f"{lacks} `{pattern}`.")


@dataclass(frozen=True, slots=True)
class RowFilter:
    """A row must fit one value of every option that was given."""

    rows: Sequence[str] = ()
    groups: Sequence[str] = ()
    tags: Sequence[str] = ()
    checks: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.rows or self.groups or self.tags or self.checks)

    def choose(self, rows: Collection[RowName], spec: SuiteSpec, owner: str) -> dict[RowName, bool]:
        """Returns the rows that fit, each with whether `--row` named it exactly."""
        chosen = dict.fromkeys(rows, False)
        if self.rows:
            chosen = match_rows(self.rows, rows, owner)
        for noun, patterns in (("group", self.groups), ("tag", self.tags), ("check", self.checks)):
            if patterns:
                values = {row: _list_values(noun, row, spec) for row in rows}
                known = sorted(set(chain(*values.values())))
                wanted: set[str] = set()
                for pattern in patterns:
                    wanted.update(_match(pattern, known, f"{owner} has no {noun}"))
                chosen = {row: chosen[row] for row in chosen if wanted.intersection(values[row])}
        if self and not chosen:
            raise Refusal(f"{owner} has no row that fits all of these options. Leave one out.")
        return chosen


def _list_values(noun: str, row: RowName, spec: SuiteSpec) -> Sequence[str]:
    """Returns a row's groups, tags or checks. An aggregate has its group, and a drift row its check."""
    config = spec.config
    if noun == "tag":
        return spec.tags.get(row.case, ())
    if noun == "check":
        names = [check.row_name for check in config.checks if row == (RUN, f"{DRIFT_ROW}[{check.row_name}]")]
        return [row.check, *names]
    if row.case == RUN:
        return [check.group for check in config.aggregates if check.row_name == row.check and check.group]
    case = config.cases.get(row.case)
    return [case.group] if case and case.group else []

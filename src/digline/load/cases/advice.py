"""Finds where a file's columns do not fit a suite, and words the mapping that would make them fit.

Each finding concerns a column, so it is reported once, however many records have that column.
"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from digline.checks.repeated import unwrap
from digline.core.base import AssertionBase
from digline.core.errors import Problem
from digline.core.wording import find_near_miss, join_names, pluralize, shorten, suggest
from digline.load.cases.columns import (
    PROMPTFOO_NOT_RUN,
    QUESTION_NAMES,
    ColumnMapper,
    Slot,
    fold_name,
    is_promptfoo_assertion,
    suggest_columns,
    to_snake_case,
)
from digline.load.cases.options import CASE_FORM, TABLE_FIELDS, Spelling
from digline.load.cases.tables import Records, describe_lines
from digline.load.locations import Location
from digline.run.case import Case

_READ_EXPECTED = {
    "equals",
    "levenshtein",
    "similarity",
    "fields",
    "number",
    "contains_expected",
    "classification",
}
_NOT_IN_ID = (
    "expected", "label", "metadata", "group", "suspended", "canary", "calibration", "assertions", "without",
)  # fmt: skip
_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|averages?|avg|mean|median):?\s*", re.IGNORECASE)
_ASSERTION = re.compile(r"[a-z][a-z-]+(?:\([\d.]+\))?:|(?:is|contains)-json$")


@dataclass(slots=True)
class ColumnAdvisor:
    records: Records
    """As the file has them, before any mapping."""
    location: Location
    """The header, or the file if it has none."""
    columns: Mapping[str, str] | None
    variables: Set[str] | None
    spelling: Spelling
    warnings: list[Problem] = field(default_factory=list)

    @property
    def _rows(self) -> list[dict[str, Any]]:
        return [row for row, _ in self.records if isinstance(row, dict)]

    @property
    def _keys(self) -> list[str]:
        return list({key: None for row in self._rows for key in row})

    def _offer(self, added: Mapping[str, str]) -> str:
        return self.spelling.advise_columns({**(self.columns or {}), **added})

    def _suggest(self) -> dict[str, str]:
        """Returns the likely mappings that the user's own do not cover."""
        own = self.columns or {}
        likely = suggest_columns(self._rows, self.variables or set())
        return {name: key for name, key in likely.items() if name not in own and key not in own.values()}

    def _warn(self, message: str) -> None:
        self.warnings.append(Problem(f"Warning: in `{self.location.file.name}`, {message}"))

    def _holds_assertions(self, key: str) -> bool:
        """Whether a key is promptfoo's: `__expected` in a table, or `assert` with a list."""
        is_listed = key == "assert" and any(isinstance(row.get(key), list) for row in self._rows)
        return is_listed or is_promptfoo_assertion(key)

    def refuse_unknown_keys(self) -> Records:
        """Reports all the keys that are no field as one problem, and returns the records without any."""
        fields = CASE_FORM.rules.keys()
        if not (unknown := [key for key in self._keys if key not in fields]):
            return self.records
        bad = [(row, at) for row, at in self.records if isinstance(row, dict) and row.keys() - fields]
        row, location = bad[0]
        if isinstance(row.get("id"), str | int):
            location = location.at(label=f"case `{shorten(str(row['id']))}`")
        likely = self._suggest()
        strange = [
            key for key in unknown[:20] if key not in likely.values() and not self._holds_assertions(key)
        ]
        near = (find_near_miss(key, fields) for key in strange)
        guess = next((f" Did you mean `{close}`?" for close in near if close), "")
        count = f" ({pluralize(len(bad), 'case')})" if bad[1:] else ""
        location.at(next(key for key in row if key not in fields)).report(
            f"a case has no key {join_names(map(shorten, unknown))}{count}.{guess} "
            f"It takes {join_names(fields, most=40)}. "
            f"To read the file as it is, with any other key as a variable, {self._offer(likely)}"
        )
        return [(row, at) for row, at in self.records if not isinstance(row, dict) or row.keys() <= fields]

    def require_distinct_titles(self, mapper: ColumnMapper) -> bool:
        """Reports two columns of a table that set the same thing, and returns whether there are none."""
        seen: set[Slot] = set()
        for slot in (mapper.find_slot(key) for key in self._keys if key not in (self.columns or {}).values()):
            if slot in seen:
                self.location.report(
                    f"two columns both set `{slot.key or slot.field}`. Rename or remove one."
                )
                return False
            seen.add(slot)
        return True

    def require_fitting_columns(self, mapper: ColumnMapper, mapped: Records) -> bool:
        """Reports what is wrong with whole columns, and returns whether the cases are worth building."""
        before = len(self.location.problems)
        for source in mapper.unmatched.values() if self._rows else ():
            nested = (f"{k}.{n}" for k, v in self._rows[0].items() if isinstance(v, dict) for n in v)
            guess = suggest(source, [*self._keys, *nested])
            self.location.report(f"`columns` names `{source}`, which no case in this file has. {guess}")
        for title, slot in mapper.slots.items():
            if self._holds_assertions(title):
                self._warn(f"`{title}` {PROMPTFOO_NOT_RUN}")
            elif slot == Slot("label"):
                self._require_labels(title)
            elif slot.field == "vars" and slot.key and not title.lower().startswith("vars."):
                self._question_near_miss(title, slot.key, mapper)
        if len(self.location.problems) == before:
            self._require_variables(mapped)
        source = (self.columns or {}).get("expected", "")
        answers = (str(record.get("expected")) for record, _ in mapped if isinstance(record, dict))
        if is_promptfoo_assertion(source) and any(map(_ASSERTION.match, answers)):
            self._warn(
                f"`{source}` holds assertions such as `contains:…`. Each is taken whole as `expected`."
            )
        return len(self.location.problems) == before

    def _require_variables(self, mapped: Records) -> None:
        """Refuses a file in which no case has a variable that the target reads, if a column may be it."""
        tables = (record.get("vars") for record, _ in mapped if isinstance(record, dict))
        present = {name for table in tables if isinstance(table, dict) for name in table}
        if missing := sorted((self.variables or set()) - present):
            likely = self._suggest()
            if not likely.keys().isdisjoint(("vars", f"vars.{missing[0]}")):
                message = f"the target reads {join_names(missing)}, which no case has."
                self.location.report(f"{message} To read the file as it is, {self._offer(likely)}")

    def _require_labels(self, title: str) -> None:
        """Refuses a `label` column of other classes than a case's two, which many data sets have."""
        values = {str(row[title]).strip() for row in self._rows if row.get(title) is not None} - {""}
        if any(not find_near_miss(value, ("positive", "negative")) for value in sorted(values)[:100]) and (
            len(values) > 2 or values.isdisjoint(("positive", "negative"))
        ):
            self.location.report(
                f'`label` takes "positive" or "negative", and `{title}` holds '
                f"{join_names(map(shorten, sorted(values)), most=3)}. To keep it as a variable, map it to "
                f"`vars.label`. If it is the right answer, {self._offer({'expected': title})}"
            )

    def _question_near_miss(self, title: str, name: str, mapper: ColumnMapper) -> None:
        """Refuses an unused column that is close to a field's name. With `columns`, only warns of it."""
        if self.variables is None or name in self.variables:
            return
        head, _, key = (part.strip() for part in title.partition("."))
        fields = [
            each for each in mapper.fields if self.columns is None or Slot(each) not in mapper.slots.values()
        ]
        if not (close := find_near_miss(to_snake_case(head), fields, 0.75)):
            return
        meant = f"{close}.{key}" if key and close in TABLE_FIELDS else close
        start = (
            f"the column `{title}` is not a case field, and no body or prompt uses it. "
            f"Did you mean `{meant}`?"
        )
        if self.columns is None:
            fix = f"If not, map it to `vars.{name}`. If so, {self._offer({meant: title})}"
            self.location.report(f"{start} {fix}")
        else:
            self._warn(f"{start} Map it to that, or to `vars.{name}`.")

    def warn_of_empty_cases(self, cases: Sequence[tuple[Case, Location]]) -> None:
        """Warns of the cases that would ask the target nothing, such as a row of totals."""
        if lines := [at.line or 1 for case, at in cases if self._is_empty(case)]:
            self._warn(
                f"the variables that are asked are all empty on {describe_lines(lines)}. "
                "If that is a total or a note and no case, remove it."
            )
        if lines := [at.line or 1 for case, at in cases[-3:] if self._is_total(case)]:
            self._warn(f"the question on {describe_lines(lines)} names a total. If it is no case, remove it.")

    def warn_of_unlike_repeats(self, repeats: Sequence[Sequence[tuple[Case, Location]]]) -> None:
        """Warns of cases that only their order tells apart, if it matters which of them has which id."""
        lines: list[int] = []
        differing: dict[str, None] = {}
        for group in repeats:
            first = group[0][0]
            if names := [n for n in _NOT_IN_ID if any(getattr(c, n) != getattr(first, n) for c, _ in group)]:
                lines += [at.line or 1 for _, at in group]
                differing |= dict.fromkeys(names)
        if lines:
            self._warn(
                f"the cases on {describe_lines(lines)} repeat an input but differ in "
                f"{join_names(differing)}. Their ids follow their order, so sorting or removing rows would "
                "swap them. Give each an `id`."
            )

    def _is_total(self, case: Case) -> bool:
        """Whether a row has a word such as `Average` where others have their question."""
        return case.has_derived_id and any(_TOTAL.fullmatch(str(each)) for each in self._list_asked(case))

    def _is_empty(self, case: Case) -> bool:
        values = self._list_asked(case)
        return bool(values) and all(
            each is None or (isinstance(each, str) and not each.strip()) for each in values
        )

    def _list_asked(self, case: Case) -> list[Any]:
        """Returns the values that the target reads. For a function, those under a question's usual names."""
        if case.suspended or case.calibration or case.turns:
            return []
        used = (
            self.variables or [name for name in case.vars if fold_name(name) in QUESTION_NAMES] or case.vars
        )
        return [case.vars[name] for name in used if name in case.vars]

    def offer_expected(self, cases: Sequence[tuple[Case, Location]]) -> str | None:
        """Returns how to map `expected`, if no case has it and some column that is not asked might be it."""
        if not cases or any(case.expected is not None for case, _ in cases):
            return None
        asked = {*CASE_FORM.rules, *QUESTION_NAMES, *map(fold_name, self.variables or ())}
        mapped = (self.columns or {}).values()
        spare = [key for key in self._keys if fold_name(key) not in asked and key not in mapped]
        promptfoo = [key for key in self._keys if self._holds_assertions(key)]
        spare = [key for key in spare if key not in promptfoo and not key.startswith("__")]
        likely = self._suggest()
        if source := likely.get("expected"):
            aside = {name: key for name, key in likely.items() if name.startswith("metadata.")}
            return f"To take it from `{source}`, {self._offer({'expected': source, **aside})}"
        if promptfoo:
            return (
                f"`{promptfoo[0]}` {PROMPTFOO_NOT_RUN} "
                "Then remove the checks that need an `expected`, or give the cases one."
            )
        if spare:
            return f"Choose its column from {join_names(spare)}, and {self._offer({'expected': spare[-1]})}"
        return None


def explain_missing_expected(
    checks: Iterable[AssertionBase], cases: Sequence[Case], fix: str | None
) -> str | None:
    """Returns the refusal for a suite whose checks compare with an `expected` that was left unmapped."""
    if not fix or any(case.expected is not None for case in cases):
        return None
    own = (check for case in cases for check in case.assertions)
    if names := _name_readers_of_expected((*checks, *own)):
        return f"no case has an `expected` for {join_names(names)} to compare with. {fix}"
    return None


def _name_readers_of_expected(checks: Iterable[AssertionBase]) -> list[str]:
    return list(
        {
            check.name: None
            for check in map(unwrap, checks)
            if getattr(check, "TYPE", None) in _READ_EXPECTED or getattr(check, "reference", None) is True
        }
    )

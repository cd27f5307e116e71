"""Finds where a file's columns do not fit a suite, and words the mapping that would make them fit.

Each finding concerns a column, so it is reported once, however many records have that column.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any

from digline.checks.aggregates import Classification
from digline.checks.reading import list_readers_of_expected
from digline.core.base import AssertionBase
from digline.core.errors import Problem
from digline.core.wording import find_near_miss, join_names, pluralize, shorten, suggest
from digline.load.cases.columns import (
    PROMPTFOO_NOT_RUN,
    QUESTION_NAMES,
    CasePart,
    ColumnMapper,
    explain_set_twice,
    fold_name,
    is_blank,
    is_promptfoo_assertion,
    suggest_columns,
    to_snake_case,
)
from digline.load.cases.options import CASE_FORM, TABLE_FIELDS, Spelling
from digline.load.cases.tables import Records, describe_lines
from digline.load.locations import Location
from digline.run.case import Case, list_all_checks

_LABELS = ("positive", "negative")
_NOT_IN_ID = (
    "expected", "label", "metadata", "group", "suspended", "canary", "calibration", "assertions", "without",
    "criteria",
)  # fmt: skip
_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|averages?|avg|mean|median):?\s*", re.IGNORECASE)
_ASSERTION = re.compile(r"[a-z][a-z-]+(?:\([\d.]+\))?:|(?:is|contains)-json$")


@dataclass
class ColumnAdvisor:
    """Looks over the columns of one file. It reports problems at `location`, and adds to `warnings`."""

    records: Records
    """As the file has them, before any mapping."""
    location: Location
    """The header, or the file if it has none."""
    columns: Mapping[str, str] | None
    variables: Set[str] | None
    spelling: Spelling
    warnings: list[Problem]

    def __post_init__(self) -> None:
        self.rows = [record for record, _ in self.records if isinstance(record, dict)]
        self._keys = list(dict.fromkeys(chain.from_iterable(self.rows)))
        self._own = self.columns or {}

    def _offer(self, added: Mapping[str, str]) -> str:
        return self.spelling.advise_columns({**self._own, **added})

    def _suggest(self) -> dict[str, str]:
        """Returns the likely mappings that the user's own do not cover."""
        own = self._own
        likely = suggest_columns(self.rows, self.variables or set())
        return {name: key for name, key in likely.items() if name not in own and key not in own.values()}

    def _warn(self, message: str) -> None:
        self.warnings.append(Problem(f"Warning: in `{self.location.file.name}`, {message}"))

    def _holds_assertions(self, key: str) -> bool:
        """Whether a key is promptfoo's, and in use: `__expected` in a table, or `assert` with a list."""
        if key == "assert":
            return any(isinstance(row.get(key), list) and row[key] for row in self.rows)
        return is_promptfoo_assertion(key) and any(str(row.get(key) or "").strip() for row in self.rows)

    def _refuse_assertions(self, keys: Iterable[str]) -> bool:
        """Reports those of the keys that hold promptfoo's assertions, and returns whether there are any."""
        aside = {f"metadata.{key.lstrip('_')}": key for key in keys if self._holds_assertions(key)}
        if aside:
            self.location.report(
                f"{join_names(aside.values())} {PROMPTFOO_NOT_RUN} "
                f"Then, to set them aside, {self._offer(self._suggest() | aside)}"
            )
        return bool(aside)

    def refuse_unknown_keys(self) -> Records:
        """Reports all the keys that are no field as one problem, and returns the records without any."""
        fields = CASE_FORM.rules.keys()
        accepted: Records = []
        refused: Records = []
        for row, location in self.records:
            if isinstance(row, dict) and row.keys() - fields:
                refused.append((row, location))
            else:
                accepted.append((row, location))
        if not refused or self._refuse_assertions(self._keys):
            return accepted

        unknown = [key for key in self._keys if key not in fields]
        message = f"a case has no key {join_names(map(shorten, unknown))}"
        if len(refused) > 1:
            message += f" ({pluralize(len(refused), 'case')})"
        message += "."
        likely = self._suggest()
        for key in unknown[:20]:
            if key not in likely.values() and (close := find_near_miss(key, fields)):
                message += f" Did you mean `{close}`?"
                break
        if "criteria" in self._keys:  # Once there is a mapping, it is the field only if it is mapped.
            likely["criteria"] = "criteria"
        row, location = refused[0]
        label_by_id(row, location).at(unknown[0]).report(
            f"{message} It takes {join_names(fields, most=40)}. "
            f"To read the file as it is, with any other key as a variable, {self._offer(likely)}"
        )
        return accepted

    def map_records(self, mapper: ColumnMapper) -> Records:
        """Returns the records of the cases, or none after reporting what is wrong with whole columns."""
        if not self.rows:
            return self.records
        parts = [mapper.find_part(key) for key in self._keys if key not in self._own.values()]
        for part, count in Counter(parts).items():
            if count > 1 and mapper.is_table:
                self.location.report(explain_set_twice(part.key or part.field))
                return []
        mapped = []
        for record, location in self.records:
            if isinstance(record, dict):  # Anything else is refused when its case is built.
                record = mapper.map(record, location)
            mapped.append((record, location))
        before = len(self.location.problems)
        for source in mapper.unmatched.values():
            guess = suggest(source, dict.fromkeys(self._keys + self._list_paths()))
            self.location.report(f"`columns` names `{source}`, which no case in this file has. {guess}")
        self._refuse_assertions(mapper.parts)
        for title, part in mapper.parts.items():
            is_unread = self.variables is not None and part.key not in self.variables
            if part == CasePart("label"):
                self._require_labels(title)
            elif is_unread and part == CasePart("vars", "criteria") and "." not in title:
                self._warn(
                    f"`{title}` is a variable that no body or prompt uses. If that is meant, map it to "
                    f"`vars.criteria`. To have it judged, {self._offer({'criteria': title})}"
                )
            elif is_unread and part.field == "vars" and part.key:
                self._question_near_miss(title, part.key, mapper)
        records = [record for record, _ in mapped if isinstance(record, dict)]
        if len(self.location.problems) == before:
            self._require_variables(records)
        source = self._own.get("expected", "")
        answers = (str(record.get("expected")) for record in records)
        if is_promptfoo_assertion(source) and any(map(_ASSERTION.match, answers)):
            self.location.report(f"`{source}` {PROMPTFOO_NOT_RUN} Then map it to `metadata.expected`.")
        if len(self.location.problems) > before:
            return []
        return mapped

    def _list_paths(self) -> list[str]:
        """Returns the keys, with the paths to its members in place of one that holds an object."""
        paths: dict[str, None] = {}
        for row in self.rows:
            for key, value in row.items():
                members = value if isinstance(value, dict) else ()
                paths |= dict.fromkeys([f"{key}.{member}" for member in members] or [key])
        return list(paths)

    def _require_variables(self, records: Iterable[dict[str, Any]]) -> None:
        """Refuses a file in which no case has a variable that the target reads, if a column may be it."""
        present: set[str] = set()
        for record in records:
            if isinstance(record.get("vars"), dict):
                present.update(record["vars"])
        if missing := sorted((self.variables or set()) - present):
            likely = self._suggest()
            if "vars" in likely or f"vars.{missing[0]}" in likely:
                message = f"the target reads {join_names(missing)}, which no case has."
                self.location.report(f"{message} To read the file as it is, {self._offer(likely)}")

    def _require_labels(self, title: str) -> None:
        """Refuses a `label` column that holds a data set's own classes. A typo is reported at its row."""
        values = {str(row[title]).strip() for row in self.rows if row.get(title) is not None} - {""}
        has_other_class = any(not find_near_miss(value, _LABELS) for value in sorted(values)[:100])
        if has_other_class and (len(values) > 2 or values.isdisjoint(_LABELS)):
            self.location.report(
                f'`label` takes "positive" or "negative", and `{title}` holds '
                f"{join_names(map(shorten, sorted(values)), most=3)}. To keep it as a variable, map it to "
                f"`vars.label`. If it is the right answer, {self._offer({'expected': title})}"
            )

    def _question_near_miss(self, title: str, name: str, mapper: ColumnMapper) -> None:
        """Refuses an unused column that is close to a field's name. With `columns`, only warns of it."""
        head, _, key = map(str.strip, title.partition("."))
        fields = mapper.fields
        if self.columns is not None:
            fields = [name for name in fields if CasePart(name) not in mapper.parts.values()]
        meant = find_near_miss(to_snake_case(head), fields, 0.75)
        if not meant or title.lower().startswith(("vars.", "__")):
            return
        if key and meant in TABLE_FIELDS:
            meant += f".{key}"
        start = f"the column `{title}` is not a case field, and no body or prompt uses it."
        if self.columns is None:
            fix = f"If not, map it to `vars.{name}`. If so, {self._offer({meant: title})}"
            self.location.report(f"{start} Did you mean `{meant}`? {fix}")
        else:
            self._warn(f"{start} Did you mean `{meant}`? Map it to that, or to `vars.{name}`.")

    def warn_of_cases(self, cases: Sequence[tuple[Case, Location]], repeats: list[list[int]]) -> None:
        """`repeats` holds the indexes of each group of cases that only their order tells apart."""
        lines: list[int] = []
        differing: list[str] = []
        for indexes in repeats:
            group = [cases[index] for index in indexes]
            # Where nothing differs, it does not matter which has which id.
            if names := list(_list_differing_fields(group)):
                lines += [location.line or 1 for _, location in group]
                differing += names
        if lines:
            self._warn(
                f"the cases on {describe_lines(lines)} repeat an input but differ in "
                f"{join_names(dict.fromkeys(differing))}. Their ids follow their order, so sorting or "
                "removing rows would swap them. Give each an `id`."
            )
        if lines := [at.line or 1 for case, at in cases if self._is_empty(case)]:
            self._warn(
                f"the variables that are asked are all empty on {describe_lines(lines)}. "
                "If that is a total or a note and no case, remove it."
            )
        if lines := [at.line or 1 for case, at in cases[-3:] if self._is_total(case)]:
            self._warn(f"the question on {describe_lines(lines)} names a total. If it is no case, remove it.")
        is_nested = any(isinstance(row.get("vars"), dict) and "criteria" in row["vars"] for row in self.rows)
        if cases and is_nested and self.variables is not None and "criteria" not in self.variables:
            self._warn(
                "`criteria` is inside `vars`, where no body or prompt uses it and no judge sees it. "
                "To have it judged, put it beside `vars`. Otherwise, move it to `metadata`."
            )

    def _is_total(self, case: Case) -> bool:
        """Whether a row has a word such as `Average` where others have their question."""
        return case.has_derived_id and any(_TOTAL.fullmatch(str(value)) for value in self._list_asked(case))

    def _is_empty(self, case: Case) -> bool:
        values = self._list_asked(case)
        return bool(values) and all(value is None or is_blank(value) for value in values)

    def _list_asked(self, case: Case) -> list[Any]:
        """Returns the values that the target reads. For a function, those under a question's usual names."""
        if case.suspended or case.calibration or case.is_conversation:
            return []
        if self.variables:
            return [case.vars[name] for name in self.variables if name in case.vars]
        questions = [value for name, value in case.vars.items() if fold_name(name) in QUESTION_NAMES]
        return questions or list(case.vars.values())

    def offer_expected(self, cases: Sequence[tuple[Case, Location]]) -> str | None:
        """Returns how to map `expected`, if no case has it and some column that is not asked might be it."""
        if not cases or any(case.expected is not None for case, _ in cases):
            return None
        asked = {*CASE_FORM.rules, *QUESTION_NAMES, *map(fold_name, self.variables or ())}
        mapped = self._own.values()
        spare = []
        for path in self._list_paths():
            key, _, member = path.partition(".")
            is_taken = key in CASE_FORM.rules or fold_name(member or key) in asked or path in mapped
            if not is_taken and not path.startswith("__"):
                spare.append(path)
        likely = self._suggest()
        if source := likely.get("expected"):
            aside = {name: key for name, key in likely.items() if name.startswith("metadata.")}
            return f"To take it from `{source}`, {self._offer({'expected': source, **aside})}"
        if len(spare) == 1 and likely.get(f"metadata.{to_snake_case(spare[0])}") is None:
            return f"To take it from `{spare[0]}`, the one column left, {self._offer({'expected': spare[0]})}"
        if spare:
            lines = self._offer({}) + self.spelling.advise_blank("expected")
            return f"Choose its column from {join_names(spare)}, and with that for COLUMN, {lines}"
        return None


def explain_missing_expected(
    checks: Iterable[AssertionBase], cases: Sequence[Case], fix: str | None
) -> str | None:
    """Returns the refusal for a suite whose checks compare with an `expected` that was left unmapped."""
    if not fix or any(case.expected is not None for case in cases):
        return None
    names = [check.name for check in list_all_checks(checks, cases) if _reads_expected(check)]
    if not names:
        return None
    return f"no case has an `expected` for {join_names(dict.fromkeys(names))} to compare with. {fix}"


def _reads_expected(check: AssertionBase) -> bool:
    return isinstance(check, Classification) or bool(list_readers_of_expected(check))


def _list_differing_fields(cases: Sequence[tuple[Case, Location]]) -> Iterator[str]:
    first, _ = cases[0]
    for name in _NOT_IN_ID:
        if any(getattr(case, name) != getattr(first, name) for case, _ in cases):
            yield name


def label_by_id(record: Any, location: Location) -> Location:
    """Returns the record's location, labelled with its id if it has one."""
    if isinstance(record, dict) and isinstance(record.get("id"), str | int):
        return location.at(label=f"case `{shorten(str(record['id']))}`")
    return location

"""Holds verdicts against a snapshot of earlier ones, as a suite.

A snapshot has no rules of its own. Today's verdicts become a suite with one sample, in which verdicts on the
same inputs share a case, and the stored entries become its baseline. The `Gate` then decides the rows, and an
update is a promotion of them all.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct, field, structs

from digline.checks.budgets import DEFAULT_MAX_INCREASE
from digline.core.wording import make_unique
from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import HeldRun, decide_rows, plan_promotion
from digline.gate.rows import Row, format_amount, format_score, name_new_parts
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig, SuiteInfo, SuiteSpec
from digline.run.results import CaseResult, CheckResult, Evidence, FiniteNumber, Record

CAPS = {"max_usd": "cost_usd", "max_ms": "latency_ms"}
LENGTHS = ("minimum", "maximum")

_NO_SUITE = SuiteInfo("", "", "", "", "", "")


class SnapshotEntry(Record):
    """One verdict of a `digline_snapshot` file: fields of a `BaselineEntry`, and of its `CheckSpec`."""

    status: Literal["pass", "fail"]
    score: FiniteNumber
    threshold: FiniteNumber
    tolerance: FiniteNumber
    bounds: Mapping[str, FiniteNumber]
    """A cap or a length limit, taken from the verdict's metadata."""
    identity: str | None = None
    """None if the check is unknown, or an older digline wrote this. The rest are then unknown too."""
    judge: str | None = None
    repeats: int = 1
    min_agreement: FiniteNumber | None = None
    samples: tuple[FiniteNumber, ...] = ()
    measured: tuple[FiniteNumber, ...] = ()
    wrong_parts: tuple[str, ...] | None = None
    endings: tuple[str, ...] = ()
    held_to: tuple[FiniteNumber, ...] = ()
    max_increase: FiniteNumber | None = DEFAULT_MAX_INCREASE
    code: str | None = None
    case_digest: str | None = field(default=None, name="case")
    """None if an older digline wrote this."""


@dataclass(frozen=True, slots=True)
class Judged:
    """One of today's verdicts."""

    group: str
    """What its case is called: its key in a mapping, or else the test's name."""
    case_digest: str
    check: CheckSpec
    result: CheckResult
    bounds: Mapping[str, float]


class SnapshotSuite:
    """Both sides are by the names that the file has. `stored` is None if there is no snapshot."""

    def __init__(self, stored: Mapping[str, SnapshotEntry] | None, today: Mapping[str, Judged]) -> None:
        self._today = today
        self._rows: dict[str, tuple[str, CheckSpec]] = {}
        """The case and the check of each verdict."""
        self._results: dict[str, CaseResult] = {}
        self._config = self._build_suite()
        self._lookup = BaselineLookup(None if stored is None else self._build_baseline(stored))

    def list_objections(self, *, strict: bool) -> list[str]:
        """Says why each red row is red."""
        objections: list[str] = []
        for row in decide_rows(Gate(self._config, self._lookup, GateMode(strict=strict)), self._results):
            if row.is_red:
                objections += row.details if row.is_baseline else [_describe(row)]
        return objections

    def promote(self) -> dict[str, SnapshotEntry] | None:
        """Returns the entries that an update leaves, or None if a row cannot be accepted."""
        promotion = plan_promotion(HeldRun(self._lookup, SuiteSpec(_NO_SUITE, self._config), self._results))
        if promotion.refused or promotion.new_baseline is None:
            return None
        entries = {}
        for name, (case, check) in sorted(self._rows.items()):
            entry = promotion.new_baseline.entries[case][check.key]
            fields = _share(check, SnapshotEntry) | _share(entry, SnapshotEntry)
            fields["identity"] = check.identity or None
            entries[name] = SnapshotEntry(**fields, bounds=self._today[name].bounds)
        return entries

    def _build_suite(self) -> GateConfig:
        ids: dict[tuple[str, str], str] = {}
        cases: dict[str, CaseSpec] = {}
        for nth, (name, judged) in enumerate(self._today.items()):
            case_id = ids.setdefault((judged.group, judged.case_digest), make_unique(judged.group, cases))
            check = judged.check.copy(row_name=name, nth=nth)
            self._rows[name] = case_id, check
            cases.setdefault(case_id, CaseSpec(judged.case_digest)).checks += (check,)
            result = self._results.setdefault(case_id, CaseResult(case_id, {}, Evidence()))
            result.checks = {**result.checks, check.key: judged.result}
        return GateConfig(cases=cases)

    def _build_baseline(self, stored: Mapping[str, SnapshotEntry]) -> Baseline:
        pairs = _pair(stored, self._today)
        cases: dict[str, CaseSpec] = {}
        entries: dict[str, dict[str, BaselineEntry]] = {}
        for name, before in stored.items():
            if name in pairs:
                case_id, check = self._rows[pairs[name]]
                check = _as_accepted(check, before, self._today[pairs[name]].bounds)
            else:
                case_id = next(iter(self._config.cases))
                check = CheckSpec(name, "", before.threshold, before.tolerance, name, nth=-1)
            digest = self._config.cases[case_id].digest
            cases.setdefault(case_id, CaseSpec(digest)).checks += (check,)
            fields = _share(before, BaselineEntry)
            fields.update(identity=check.identity, case_digest=before.case_digest or digest)
            entry = BaselineEntry(check.name, nth=check.nth, votes=bool(before.samples), **fields)
            entries.setdefault(case_id, {})[check.key] = entry
        return Baseline("", GateConfig(cases=cases), entries)


def _share(record: Struct, other: type[Struct]) -> dict[str, Any]:
    """Returns those of a record's fields that another kind of record has too."""
    return {name: value for name, value in structs.asdict(record).items() if name in other.__struct_fields__}


def _pair(stored: Mapping[str, SnapshotEntry], today: Mapping[str, Judged]) -> dict[str, str]:
    """Returns today's name for each stored one that has a successor.

    Verdicts of one name are numbered in order, and may have changed places. So the likest are paired first.
    """
    pairs: dict[str, str] = {}
    candidates = []
    for old, before in stored.items():
        for new, now in today.items():
            if _drop_number(old) == _drop_number(new):
                differences = before.identity != now.check.identity, before.case_digest != now.case_digest
                candidates.append((*differences, old != new, old, new))
    for *_, old, new in sorted(candidates):
        if old not in pairs and new not in pairs.values():
            pairs[old] = new
    return pairs


def _drop_number(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def _as_accepted(check: CheckSpec, before: SnapshotEntry, bounds: Mapping[str, float]) -> CheckSpec:
    """Returns today's check as the entry has it."""
    fields = _share(before, CheckSpec)
    if before.identity is None:
        # It is taken to be of today's check, unless a length limit shows that it is not.
        fields = {"threshold": before.threshold, "tolerance": before.tolerance}
        if any(before.bounds.get(key) != bounds.get(key) for key in LENGTHS):
            fields["identity"] = "another"
    if check.cap is not None:
        fields["cap"] = next((before.bounds[key] for key in CAPS if key in before.bounds), check.cap)
    return check.copy(**fields)


def _describe(row: Row) -> str:
    sides: Sequence[BaselineEntry | CheckResult | None] = (row.before, row.now)
    states = []
    for side in filter(None, sides):
        if row.budget and side.measured:
            states.append(f"{format_amount(row.budget, max(side.measured))} ({side.status})")
        elif side.score is not None:
            states.append(f"{format_score(side.score)} ({side.status})")
    return ": ".join(filter(None, [row.name, " -> ".join(states), name_new_parts(row).why]))

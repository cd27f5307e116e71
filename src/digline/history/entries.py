"""A baseline's history: for each commit, the scores that it accepted and what had changed under test.

Versions arrive newest first, and each is summarized as it comes. A long history of a large baseline would not
fit in memory, so only a version's settings and a hash of each of its rows are kept. A second pass compares
those with the last readable version before it.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from digline.gate.baseline import Baseline, BaselineEntry, Difference, find_differences
from digline.gate.spec import CheckSpec, SuiteInfo
from digline.gate.stats import Tally, mean
from digline.run.case import RUN

State = Literal["read", "deleted", "damaged", "newer"]


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    date: str
    """When it was committed, in ISO 8601."""
    subject: str | None
    """None if it is withheld."""
    path: str
    """Where the baseline lay, from the top of the repository."""


@dataclass(frozen=True, slots=True)
class Version:
    """The baseline as one commit left it."""

    commit: Commit
    previous: str | None
    """The commit of the version that it replaced. At a merge, that of the branch merged into."""
    state: State
    key: str | None = None
    problem: str | None = None
    baseline: Baseline | None = None


@dataclass(frozen=True, slots=True)
class CheckSummary:
    mean: float
    pass_rate: float
    cases: int


@dataclass(frozen=True, slots=True)
class AggregateSummary:
    score: float
    passed: bool
    group: str | None


@dataclass(frozen=True, slots=True)
class CarriedOver:
    """How many of the rows behind a commit's figures have the entry that they had before it."""

    rows: int
    total: int


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    commit: Commit
    state: State
    key: str | None = None
    problem: str | None = None
    cases: int | None = None
    checks: Mapping[str, CheckSummary] = field(default_factory=dict)
    aggregates: Mapping[str, AggregateSummary] = field(default_factory=dict)
    cost_per_case: float | None = None
    model: str | None = None
    differences: tuple[Difference, ...] = ()
    edited_checks: tuple[str, ...] = ()
    """Those whose parameters, judge or limits changed, which can move their figures by itself."""
    moved_from: str | None = None
    carried_over: CarriedOver | None = None
    """Only with `differences`, since those rows' figures may then be of the earlier prompt or model."""


@dataclass(frozen=True, slots=True)
class History:
    info: SuiteInfo
    entries: tuple[HistoryEntry, ...]
    """The newest first."""
    is_shallow: bool = False
    has_uncommitted_changes: bool = False
    redacted: bool = False


def build_entries(newest_first: Iterable[Version]) -> tuple[HistoryEntry, ...]:
    versions: dict[str | None, Version] = {}
    hashes: dict[str, Sequence[int]] = {}
    entries = []
    for version in newest_first:
        entries.append(_summarize(version))
        versions[version.commit.id] = version
        if version.baseline:
            hashes[version.commit.id] = array("q", _hash_rows(version.baseline))
            versions[version.commit.id] = replace(version, baseline=_drop_cases(version.baseline))
    return tuple(_add_changes(entry, versions, hashes) for entry in entries)


def _hash_rows(baseline: Baseline) -> Iterator[int]:
    """Yields a number for each entry that counts in a figure. It is equal for an unchanged entry."""
    for case, check, entry in _list_counted(baseline):
        if check.scores_quality:
            yield _hash_row(case, entry)
    for entry in baseline.aggregates.values():
        yield _hash_row(RUN, entry)


def _hash_row(case: str, row: BaselineEntry) -> int:
    return hash((case, row.key, row.case_digest, row.status, row.score, row.samples, row.measured))


def _drop_cases(baseline: Baseline) -> Baseline:
    return replace(baseline, config=structs.replace(baseline.config, cases={}), entries={}, answers={})


def _summarize(version: Version) -> HistoryEntry:
    entry = HistoryEntry(version.commit, version.state, version.key, version.problem)
    baseline = version.baseline
    if baseline is None:
        return entry

    cases = set()
    tallies: defaultdict[str, list[Tally]] = defaultdict(list)
    costs: dict[str, float] = {}
    for case, check, accepted in _list_counted(baseline):
        cases.add(case)
        if check.scores_quality:
            tallies[check.row_name].append(Tally.of(accepted))
        if check.measure == "cost_usd" and accepted.measured:
            costs[case] = mean(accepted.measured)

    checks = {}
    for name, rows in tallies.items():
        average = Tally.average(rows)
        checks[name] = CheckSummary(average.score, average.pass_rate, len(rows))
    aggregates = {}
    for check in baseline.config.aggregates:
        if row := baseline.aggregates.get(check.key):
            aggregates[check.row_name] = AggregateSummary(row.score, row.status == "pass", check.group)

    model = {**baseline.config.target_config, **baseline.reported_config}.get("model")
    return replace(
        entry,
        cases=len(cases),
        checks=checks,
        aggregates=aggregates,
        cost_per_case=mean(list(costs.values())) if costs else None,
        model=None if model is None else str(model),
    )


def _list_counted(baseline: Baseline) -> Iterator[tuple[str, CheckSpec, BaselineEntry]]:
    config = baseline.config
    for case, entries in baseline.entries.items():
        if not config.cases[case].is_counted:
            continue
        for check in config.checks_of(case):
            if check.key in entries:
                yield case, check, entries[check.key]


def _add_changes(
    entry: HistoryEntry, versions: Mapping[str | None, Version], hashes: Mapping[str, Sequence[int]]
) -> HistoryEntry:
    version = versions[entry.commit.id]
    earlier = versions.get(version.previous)
    if earlier and earlier.commit.path != entry.commit.path:
        entry = replace(entry, moved_from=earlier.commit.path)
    while earlier and earlier.baseline is None:
        earlier = versions.get(earlier.previous)
    now = version.baseline
    if now is None or earlier is None or earlier.baseline is None:
        return entry

    differences = tuple(find_differences(earlier.baseline, now.config, now.reported_config, now.rates))
    if differences:
        rows = hashes[entry.commit.id]
        same = set(rows).intersection(hashes[earlier.commit.id])
        entry = replace(entry, carried_over=CarriedOver(len(same), len(rows)))
    return replace(entry, differences=differences, edited_checks=tuple(_find_edited(earlier.baseline, now)))


def _find_edited(before: Baseline, now: Baseline) -> Iterator[str]:
    accepted = {check.row_name: check for check in (*before.config.checks, *before.config.aggregates)}
    for check in (*now.config.checks, *now.config.aggregates):
        earlier = accepted.get(check.row_name, check)
        if check.group is None and (check != earlier or check.has_other_code(earlier)):
            yield check.row_name

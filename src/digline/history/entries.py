"""A baseline's history: for each commit, the figures of the run that it promoted, and what had changed.

A commit whose baseline holds no figures under its own key, such as a merge, gets them from its entries, and
is marked as carried over. Versions arrive newest first, and each is summarized as it comes. A long history of
a large baseline would not fit in memory, so only a version's rules are kept. A second pass compares those
with the last readable version before it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from digline.compare.cells import OWN_CHECKS
from digline.compare.figures import measure_figures
from digline.compare.sides import Side, find_figures
from digline.gate.baseline import Baseline, Difference, Figures, find_differences
from digline.gate.renames import find_renames
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig, SuiteInfo
from digline.run.masking import MASKER

State = Literal["read", "deleted", "damaged", "newer", "not_promoted"]


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    date: str
    """When it was committed, in ISO 8601."""
    subject: str | None
    """None if it is withheld."""
    path: str
    """Where the file lay, from the top of the repository."""
    is_merge: bool = False


@dataclass(slots=True)
class HistoryEntry:
    """The baseline as one commit left it. The log gives the first fields, and `build_entries` the rest."""

    commit: Commit
    state: State
    previous: str | None = None
    """The commit of the version that it replaced. At a merge, that of the branch merged into."""
    key: str | None = None
    problem: str | None = None
    baseline: Baseline | None = None
    """Once it is summarized, only its rules."""

    figures: Figures | None = None
    is_carried_over: bool = False
    """Its figures are of its entries or of the commit before, so earlier runs may have measured them."""
    differences: tuple[Difference, ...] = ()
    prompt_edits: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The lines added to and removed from each prompt file by this very commit."""
    earlier_edits: dict[str, str] = field(default_factory=dict)
    """The commit that edited it, for each prompt among the `differences` that this one did not edit."""
    edited_checks: tuple[str, ...] = ()
    """Those whose parameters, judge or limits changed, which can move their figures by itself."""
    case_changes: Mapping[str, int] = field(default_factory=dict)
    """How many cases were `added`, `removed`, `edited` and `renamed`, where any were."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """The new id of each renamed case, by its old one."""
    moved_from: str | None = None

    @property
    def config(self) -> GateConfig:
        return self.baseline.config if self.baseline else GateConfig()


@dataclass(frozen=True, slots=True)
class History:
    info: SuiteInfo
    entries: tuple[HistoryEntry, ...]
    """The newest first."""
    is_shallow: bool = False
    has_uncommitted_changes: bool = False
    redacted: bool = False

    @property
    def versions(self) -> list[HistoryEntry]:
        """The entries whose commits changed the baseline."""
        return [entry for entry in self.entries if entry.state != "not_promoted"]


def build_entries(newest_first: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    entries: dict[str | None, HistoryEntry] = {}
    cases: Mapping[str, CaseSpec] = {}
    for entry in newest_first:
        entries[entry.commit.id] = entry
        if baseline := entry.baseline:
            entry.figures = find_figures(baseline, entry.key)
            if entry.figures is None:
                entry.figures = measure_figures(Side.of_whole_baseline(baseline), baseline.reported_config)
                entry.is_carried_over = True
            cases = _share_cases(baseline.config.cases, cases)
            config = structs.replace(baseline.config, cases=cases)
            entry.baseline = replace(baseline, config=config, entries={}, answers={}, figures={})

    for entry in reversed(entries.values()):
        earlier = entries.get(entry.previous)
        if earlier:
            _carry_figures_on(entry, earlier.figures)
            if earlier.commit.path != entry.commit.path:
                entry.moved_from = earlier.commit.path
        while earlier and earlier.baseline is None:
            earlier = entries.get(earlier.previous)
        if earlier:
            _add_changes(entry, earlier)
    return list(entries.values())


def _carry_figures_on(entry: HistoryEntry, earlier: Figures | None) -> None:
    """A promotion of `@run::baseline` alone runs no case, so the last figures still stand."""
    if earlier and entry.figures and not (entry.figures.cases or entry.is_carried_over):
        entry.figures = structs.replace(earlier, model=entry.figures.model, left_red=entry.figures.left_red)
        entry.is_carried_over = True


def _share_cases(cases: Mapping[str, CaseSpec], newer: Mapping[str, CaseSpec]) -> dict[str, CaseSpec]:
    """Holds a case once, however many versions have it unchanged."""
    shared = dict(cases)
    for case_id in cases.keys() & newer.keys():
        if cases[case_id] == newer[case_id] and not _is_edited(newer[case_id], cases[case_id]):
            shared[case_id] = newer[case_id]
    return shared


def _add_changes(entry: HistoryEntry, earlier: HistoryEntry) -> None:
    before, now = earlier.baseline, entry.baseline
    if before is None or now is None:
        return
    if not entry.is_carried_over:
        before, now = _add_measured_model(before, earlier.figures), _add_measured_model(now, entry.figures)
    entry.differences = tuple(find_differences(before, now.config, now.reported_config, now.rates))
    if now.model and not before.model and all(change.name != "model" for change in entry.differences):
        entry.differences += (Difference("config", "model", None, MASKER.whole_text(now.model)),)
    entry.renames = find_renames(before.config, now.config)
    entry.edited_checks = tuple(_find_edited(before.config, now.config))
    entry.case_changes = _count_case_changes(before.config, now.config, entry.renames)


def _add_measured_model(baseline: Baseline, figures: Figures | None) -> Baseline:
    """A promotion of single rows leaves the recorded model as it was, although its run had another."""
    if figures is None or figures.model is None:
        return baseline
    if figures.cases < figures.suite_cases and baseline.knows_models(figures.model):
        return baseline
    return replace(baseline, reported_config={**baseline.reported_config, "model": figures.model})


def _find_edited(before: GateConfig, now: GateConfig) -> Iterator[str]:
    accepted = {check.row_name: check for check in (*before.checks, *before.aggregates)}
    edited = set()
    for check in (*now.checks, *now.aggregates):
        earlier = accepted.get(check.row_name)
        if earlier is None or check.group is not None:
            continue
        if check != earlier or check.has_other_code(earlier) or check.over in edited:
            edited.add(check.key)
            yield check.row_name
    for case_id in before.cases.keys() & now.cases.keys():
        old, new = before.cases[case_id].checks, now.cases[case_id].checks
        if old != new or any(map(CheckSpec.has_other_code, new, old)):
            yield OWN_CHECKS
            return


def _count_case_changes(before: GateConfig, now: GateConfig, renames: Mapping[str, str]) -> dict[str, int]:
    kept = before.cases.keys() & now.cases.keys()
    counts = {
        "added": len(now.cases) - len(kept) - len(renames),
        "removed": len(before.cases) - len(kept) - len(renames),
        "edited": sum(_is_edited(now.cases[case], before.cases[case]) for case in kept),
        "renamed": len(renames),
    }
    return {change: count for change, count in counts.items() if count}


def _is_edited(now: CaseSpec, before: CaseSpec) -> bool:
    if (now.is_counted, now.without) != (before.is_counted, before.without):
        return True
    if any(map(CheckSpec.has_other_code, now.checks, before.checks)):
        return True
    return now.is_edit_of(before) or now.has_other_files(before)

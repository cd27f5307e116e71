"""Compares today's suite with the one that the baseline accepted, for `@run::baseline`.

Scores cannot show that a case was removed or a threshold lowered. Each such change is described here in a
sentence, and fails that row until it is promoted.
"""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from digline._util.globs import covers
from digline._util.hidden_ids import note_derived
from digline.core.wording import pluralize
from digline.gate.amounts import format_amounts
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.decide import UNDECLARED_BASELINE, error
from digline.gate.draft import Draft
from digline.gate.protocols import GateContext, RowResults, RunRow
from digline.gate.renames import describe_former
from digline.gate.rows import Row, format_score
from digline.gate.spec import BASELINE_ROW, CheckSpec, GateConfig, index_by_key
from digline.run.case import RUN

_GATING_KEYS = ("samples", "min_agreement", "false_alarms", "counted_only", "never_noise", "parse")


class SuiteChangesRow(RunRow):
    """`@run::baseline`. It needs no case to be run."""

    name = BASELINE_ROW

    def __init__(self, gate: GateContext) -> None:
        super().__init__(gate)
        if gate.baseline:  # It does not say which of the cases that are gone had a derived id.
            note_derived(gate.baseline.config.cases.keys() - gate.config.cases.keys())
            note_derived(gate.baseline.former_ids.values())

    def decide(self, results: RowResults) -> Row:
        cases = self.gate.config.cases.values()
        # A calibration case asks the target nothing, so it counts only in a suite that has no other kind.
        asking = [case for case in cases if not case.calibration] or cases
        if all(case.suspended for case in asking):
            return self.make_row(error("no case is left to judge. Bring a suspended one back, or add one."))

        changes = self._list_changes()
        if undeclared := self.gate.lookup.undeclared:
            details = [_describe_undeclared(path) for path in undeclared]
            return self.make_row(UNDECLARED_BASELINE, details=(*details, *changes))
        if changes:
            why = f"the suite has {pluralize(len(changes), 'change')} that the baseline has not accepted"
            return Row(RUN, self.name, "failed", "worse", why, details=tuple(changes))
        if self.gate.baseline:
            return Row(RUN, self.name, "passed", "unchanged", details=list_renames(self.gate.baseline))
        why = "no baseline yet, so only thresholds gate"
        return Row(RUN, self.name, "passed" if self.gate.promoting else "skipped", "new", why)

    def accept(self, row: Row, draft: Draft) -> None:
        draft.accept_suite_changes(self._list_entry_keys())

    def _list_changes(self) -> list[str]:
        gate = self.gate
        changes = list(find_weakenings(gate.config, gate.lookup))
        if gate.baseline and not changes:  # A weakening would already explain most unused entries.
            changes += _find_unused_entries(gate.config, gate.baseline, self._list_entry_keys())
        if gate.baseline and gate.strict:
            changes += _find_additions(gate.config, gate.baseline, gate.lookup.renamed_from)
        return changes

    def _list_entry_keys(self) -> set[str]:
        """Returns the keys under which today's rows under `@run` have their entries."""
        return {row.check.key for row in self.gate.run_rows.values() if row.check}


def list_renames(baseline: Baseline) -> tuple[str, ...]:
    """They ask no less of the suite, so they fail nothing."""
    renames = baseline.former_ids.items()
    return tuple(f"case `{case}` was renamed {describe_former(case, former)}" for case, former in renames)


def find_weakenings(config: GateConfig, lookup: BaselineLookup) -> Iterator[str]:
    """Yields every way in which the suite asks less than it did."""
    for place in lookup.older:
        yield f"this file's baseline lies under an older tenant, name or environment: {place}"
    if lookup.foreign:
        yield (
            f"{lookup.foreign} is a baseline of the published `digline` package, which this one cannot read. "
            "Promote the suite once, then delete that file"
        )
    if (baseline := lookup.baseline) is None:
        return
    accepted = baseline.config
    yield from _compare_settings(accepted, config)
    yield from _compare_dependencies(accepted, config)
    if change := config.describe_simulator_change(accepted):
        yield change
    if not lookup.borrowed:  # Another environment's target is expected to differ.
        if accepted.declared_price != config.declared_price:
            yield "the declared price changed"  # No values: a declared rate may be confidential.
        if accepted.expect_config != config.expect_config:
            yield "`expect_config` changed"
    yield from compare_checks(accepted.checks, config.checks)
    yield from compare_checks(accepted.aggregates, config.aggregates, noun="aggregate")
    for case_id in accepted.cases:
        yield from _compare_case(case_id, baseline, config)


def _find_unused_entries(config: GateConfig, baseline: Baseline, run_keys: set[str]) -> Iterator[str]:
    """Yields the accepted entries that no row is compared with, whatever the cause."""
    for case_id, entries in baseline.entries.items():
        checks = index_by_key(config.checks_of(case_id)) if case_id in config.cases else {}
        for key, entry in entries.items():
            if key not in checks:
                yield f"check `{entry.check}` no longer runs on case `{case_id}`"
    for key, entry in baseline.aggregates.items():
        if key not in run_keys:
            yield f"aggregate `{entry.check}` was removed"


def _describe_undeclared(path: str) -> str:
    return f"{path} is the baseline of `{PurePosixPath(path).stem}`, which this suite does not declare"


def find_new_pins(config: GateConfig, baseline: Baseline) -> list[str]:
    return [name for name in config.pinned if name not in baseline.config.pinned]


def _find_additions(config: GateConfig, baseline: Baseline, renamed_from: str | None) -> Iterator[str]:
    """Yields what the baseline lacks. Only strict mode minds these."""
    if renamed_from:
        yield f"the suite's file was renamed from `{renamed_from}`"
    for name in find_new_pins(config, baseline):
        yield f"`{name}` is newly pinned"
    for check in (*config.checks, *config.aggregates):
        if check.key not in baseline.config.checks_by_key:
            yield f"`{check.row_name}` is new"
    for case_id, case in config.cases.items():
        if case_id not in baseline.config.cases:
            yield f"case `{case_id}` is new"
            continue
        accepted = index_by_key(baseline.config.cases[case_id].checks)
        for check in case.checks:
            if check.key not in accepted:
                yield f"`{check.row_name}` is new on case `{case_id}`"


def find_changed_pins(config: GateConfig, baseline: Baseline) -> list[str]:
    accepted = baseline.config.artifact_versions
    now = config.artifact_versions
    return [name for name in config.pinned if name in accepted and accepted[name] != now[name]]


def _compare_settings(accepted: GateConfig, config: GateConfig) -> Iterator[str]:
    # Either may be the older one, since a stored run is held against today's baseline.
    accepted = accepted.with_defaults_of(config)
    config = config.with_defaults_of(accepted)
    for key in _GATING_KEYS:
        before = getattr(accepted, key)
        now = getattr(config, key)
        if before != now:
            yield f"`{key}` changed from {_format_setting(before)} to {_format_setting(now)}"
    for name in accepted.pinned:
        if name not in config.pinned:
            yield f"`{name}` is no longer pinned"


def _compare_dependencies(accepted: GateConfig, config: GateConfig) -> Iterator[str]:
    # Without `depends_on`, a function or an HTTP target depends on everything, so adding it narrows too.
    if config.needs_depends_on and not accepted.depends_on:
        yield "`depends_on` is new, so --digline-changed may now skip this suite"
    if config.depends_on or not accepted.needs_depends_on:
        for glob in accepted.depends_on:
            if not any(covers(todays, glob) for todays in config.depends_on):
                yield f"`depends_on` was narrowed: it no longer covers `{glob}`"


def _format_setting(value: float | str | tuple[str, ...] | None) -> str:
    if not value:
        return "none"
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    return f"{value:g}"


def _compare_case(case_id: str, baseline: Baseline, config: GateConfig) -> Iterator[str]:
    accepted = baseline.config.cases[case_id]
    case = config.cases.get(case_id)
    if case is None:
        yield f"case `{case_id}` was removed"
        return
    entries = baseline.entries.get(case_id, {}).values()
    if case.is_edit_of(accepted) or any(entry.case_digest != case.digest for entry in entries):
        yield f"case `{case_id}` was edited"
    elif case.has_other_files(accepted):
        yield f"a file that case `{case_id}` names was edited"
    if case.suspended and not accepted.suspended:
        yield f"case `{case_id}` was suspended"
    for name in case.without:
        if name not in accepted.without and any(check.name == name for check in baseline.config.checks):
            yield f"case `{case_id}` now goes without `{name}`"
    if accepted.checks:
        # An own check may have moved up to the suite, but no other suite check is its successor.
        own = index_by_key(accepted.checks)
        today = [check for check in config.checks_of(case_id) if check.key in own or check in case.checks]
        yield from compare_checks(accepted.checks, today, owner=f" of case `{case_id}`")


def compare_checks(
    accepted: Sequence[CheckSpec], today: Sequence[CheckSpec], noun: str = "check", owner: str = ""
) -> Iterator[str]:
    """Yields how today's checks ask less than the accepted ones. `noun` and `owner` stand round a name."""
    today_by_key = index_by_key(today)
    accepted_by_key = index_by_key(accepted)
    # An edit changes a check's key, so its successor is the first new check of the same name.
    successors: dict[str, CheckSpec] = {}
    for check in today:
        if check.key not in accepted_by_key:
            successors.setdefault(check.name, check)

    for before in accepted:
        subject = f"{noun} `{before.row_name}`{owner}"
        successor = successors.get(before.name)
        if before.key in today_by_key:
            for weakening in _compare_limits(before, today_by_key[before.key]):
                yield f"{subject}: {weakening}"
        elif successor is None:
            yield f"{subject} was removed"
        elif before.judge != successor.judge:
            yield f"{subject}: {_describe_judge_change(before, successor)}"
        else:
            yield f"{subject} was edited"


def _describe_judge_change(before: CheckSpec, now: CheckSpec) -> str:
    return f"the judge changed from `{before.judge}` to `{now.judge}`"


def _compare_limits(before: CheckSpec, now: CheckSpec) -> Iterator[str]:
    if now.threshold < before.threshold:
        yield f"the threshold was lowered {_format_move(before.threshold, now.threshold)}"
    if now.tolerance > before.tolerance:
        yield f"the tolerance was widened {_format_move(before.tolerance, now.tolerance)}"
    if (now.cap or 0) > (before.cap or 0):
        old, new = format_amounts(now, before.cap or 0, now.cap or 0)
        yield f"the cap was raised from {old} to {new}"
    if before.max_increase is not None:
        if now.max_increase is None:
            yield "`max_increase` was turned off"
        elif now.max_increase > before.max_increase:
            yield f"`max_increase` was raised {_format_move(before.max_increase, now.max_increase)}"
    if now.judge != before.judge:
        yield _describe_judge_change(before, now)
    elif now.has_other_code(before):
        yield "its code changed, or its judge's" if now.judge else "its code changed"
    if now.repeats < before.repeats or (now.min_agreement or 0) < (before.min_agreement or 0):
        yield "it is repeated less often, or needs less agreement"


def _format_move(before: float, now: float) -> str:
    return f"from {format_score(before)} to {format_score(now)}"

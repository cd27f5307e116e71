"""From the selected items to what each suite must ask and judge."""

from collections.abc import Sequence

import pytest

from digline.gate.gate import Mode
from digline.gate.rules import BASELINE_ROW
from digline.plugin import private
from digline.plugin.items import RowItem
from digline.plugin.messages import Plan
from digline.plugin.options import SETTINGS, most_failures
from digline.plugin.pace import pace_of
from digline.plugin.runner import Post, Runner
from digline.plugin.sources import sources_of
from digline.plugin.suites import CollectedSuite

_SKIPPING_MARKS = frozenset({"skip", "skipif", "xfail"})


def regroup(items: list[pytest.Item], *, keep_case_order: bool) -> dict[CollectedSuite, list[RowItem]]:
    """Make each suite's items adjacent and in declared order, whatever other plugins did to them."""
    by_suite: dict[CollectedSuite, dict[str, RowItem]] = {}
    slots: list[pytest.Item | CollectedSuite] = []
    for item in items:
        if not isinstance(item, RowItem):
            slots.append(item)
            continue
        if item.suite not in by_suite:
            slots.append(item.suite)
        by_suite.setdefault(item.suite, {}).setdefault(item.nodeid, item)
    ordered = {
        suite: _in_order(suite, list(found.values()), keep_case_order) for suite, found in by_suite.items()
    }
    items[:] = [
        item for slot in slots for item in (ordered[slot] if isinstance(slot, CollectedSuite) else [slot])
    ]
    return ordered


def _in_order(suite: CollectedSuite, items: list[RowItem], keep_case_order: bool) -> list[RowItem]:
    cases = dict.fromkeys(item.case for item in items) if keep_case_order else suite.outline.rules.cases
    position = {case: index for index, case in enumerate(cases)} | {None: len(cases)}
    return sorted(items, key=lambda item: (position[item.case], item.place))


def start_runner(post: Post, suite: CollectedSuite, items: Sequence[RowItem]) -> Runner:
    settings, rules = post.config.stash[SETTINGS], suite.outline.rules
    running = [item for item in items if not (_is_marked(item) and private.will_not_run(item))]
    selected = _selected_rows(suite, running)
    run_rows = [item.row for item in running if item.case is None and item.row]
    promote_rules = settings.promote and BASELINE_ROW in run_rows
    pace = pace_of(suite.loaded, suite.definitions, settings)
    whole = len(run_rows) == len(rules.run_rows) and all(
        case.suspended or len(selected.get(case_id, ())) == len(rules.checks_of(case_id))
        for case_id, case in rules.cases.items()
    )
    plan = Plan(
        suite.path,
        suite.nodeid,
        suite.outline,
        _needs(suite, selected, run_rows),
        Mode(settings.strict, settings.promote, promote_rules),
        sum(1 if item.row else len(rules.checks_of(item.case or "")) for item in items),
        whole,
        pace.width,
        {case.id: len(case.turns) for case in suite.loaded.suite.cases if case.turns},
        sources_of(suite.loaded) if hasattr(post.config, "workerinput") else {},
        pace.why_serial,
    )
    counted = (
        [item for item in running if not item.get_closest_marker("xfail")]
        if most_failures(post.config)
        else []
    )
    return Runner(post, suite.loaded, plan, pace, _selected_rows(suite, counted))


def _is_marked(item: RowItem) -> bool:
    return any(mark.name in _SKIPPING_MARKS for node in item.iter_parents() for mark in node.own_markers)


def _selected_rows(suite: CollectedSuite, items: Sequence[RowItem]) -> dict[str, list[str]]:
    rules = suite.outline.rules
    rows: dict[str, list[str]] = {}
    for item in items:
        if item.case is not None and not rules.cases[item.case].suspended:
            names = [item.row] if item.row else [rule.row for rule in rules.checks_of(item.case)]
            rows.setdefault(item.case, []).extend(names)
    return rows


def _needs(
    suite: CollectedSuite, selected: dict[str, list[str]], run_rows: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    rules = suite.outline.rules
    needs = {
        case: tuple(rule.key for rule in rules.checks_of(case) if rule.row in names)
        for case, names in selected.items()
    }
    for key, cases in map(rules.needs_of, run_rows):
        for case in cases:
            if key and key not in needs.setdefault(case, ()):
                needs[case] += (key,)
    return needs

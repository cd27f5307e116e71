"""What a promotion does to a baseline: each entry, kept answer and rule that it adds, changes or removes.

The list is the difference between the two baselines, and knows nothing of what was chosen. So it also holds
whatever an aggregate, a drift or `@run::baseline` takes along. It has names and figures, and no case's text.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs, to_builtins

from digline.core.wording import pluralize
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.renames import describe_former
from digline.gate.rows import format_amount, format_label, format_score
from digline.gate.spec import BASELINE_ROW, CheckSpec, GateConfig, RuleT, index_by_key, to_stored_rule
from digline.run.case import RUN

ANSWER_ROW = "@answer"
"""`CASE::@answer` names a kept answer that changed, as if it were a row."""
RULE_ROW = "@rule"

Part = Literal["entry", "kept answer", "rule", "case"]
Action = Literal["added", "changed", "removed", "renamed"]
PLURALS: Mapping[Part, str] = {
    "entry": "entries",
    "kept answer": "kept answers",
    "rule": "rules",
    "case": "cases",
}


@dataclass(frozen=True, slots=True)
class Edit:
    case: str
    name: str
    part: Part
    action: Action
    key: str = ""
    """Of an entry. An edited check removes one entry and adds another, under the same label."""
    figures: str = field(default="", compare=False)
    """An entry's score or measurement, before and after, or a case's former id."""

    @property
    def label(self) -> str:
        return format_label(self.case, self.name)

    def __str__(self) -> str:
        return f"{self.action} {self.label}" + (f" ({self.figures})" if self.figures else "")


def list_edits(old: Baseline | None, new: Baseline) -> list[Edit]:
    """Returns the entries first, those under `@run` leading, and then the kept answers and the rules."""
    old = old or Baseline(new.file, GateConfig())
    checks = {**old.config.checks_by_key, **new.config.checks_by_key}
    entries = list(_compare_entries(RUN, old.aggregates, new.aggregates, checks))
    answers, rules = [], []
    if old.file != new.file or _list_suite_rules(old) != _list_suite_rules(new):
        rules.append(Edit(RUN, BASELINE_ROW, "rule", "changed" if old.config.cases else "added"))
    for case in {**new.config.cases, **old.config.cases}:
        rule_before, rule = old.config.cases.get(case), new.config.cases.get(case)
        own = index_by_key(check for spec in (rule_before, rule) if spec for check in spec.checks)
        before, after = old.entries.get(case, {}), new.entries.get(case, {})
        entries += _compare_entries(case, before, after, {**checks, **own})
        if action := _find_action(old.answers.get(case), new.answers.get(case)):
            answers.append(Edit(case, ANSWER_ROW, "kept answer", action))
        if action := _find_action(_as_stored(rule_before), _as_stored(rule)):
            rules.append(Edit(case, RULE_ROW, "rule", action))
    for case, former in old.former_ids.items():
        rules.append(Edit(case, RULE_ROW, "case", "renamed", figures=describe_former(case, former)))
    return [*entries, *answers, *rules]


def count_edits(edits: Iterable[Edit]) -> str:
    """Returns such as `87 entries changed, 2 entries added, 1 rule changed`."""
    counts = []
    for (part, action), count in Counter((edit.part, edit.action) for edit in edits).items():
        counts.append(f"{pluralize(count, part, PLURALS[part])} {action}")
    return ", ".join(counts) or "no entry, kept answer or rule changed"


def _find_action(before: object, after: object) -> Action | None:
    if before == after:
        return None
    if before is None:
        return "added"
    return "removed" if after is None else "changed"


def _compare_entries(
    case: str,
    old: Mapping[str, BaselineEntry],
    new: Mapping[str, BaselineEntry],
    checks: Mapping[str, CheckSpec],
) -> Iterator[Edit]:
    for key, entry in {**old, **new}.items():
        sides = [structs.replace(side[key], answer=None) if key in side else None for side in (old, new)]
        if action := _find_action(*sides):
            check = checks.get(key)
            figures = dict.fromkeys(_format_figure(side, check) for side in sides if side)
            name = check.row_name if check else entry.check
            yield Edit(case, name, "entry", action, key, " to ".join(figures))


def _format_figure(entry: BaselineEntry, check: CheckSpec | None) -> str:
    if check and check.measure and entry.measured:
        return format_amount(check, max(entry.measured))
    return format_score(entry.score)


def _list_suite_rules(baseline: Baseline) -> tuple[object, ...]:
    return _as_stored(structs.replace(baseline.config, cases={})), baseline.reported_config, baseline.rates


def _as_stored(rule: RuleT | None) -> object:
    """A rule's `==` passes over its digests."""
    return rule and to_builtins(to_stored_rule(rule))

"""Merges two branches' baselines, entry by entry, against the one that they started from.

What one side changed is taken. Where both changed one thing in different ways, that is a clash, and the
stricter is kept: a pass, the higher score, the tighter limit, or what the other side removed. So a wrong
choice shows as a red row, which a promotion then settles. Where neither is stricter, ours is kept, and the
gate holds it against the merged suite as it would any baseline.

An entry has changed only if its measurement has. What a newer digline adds to an older entry is no change, so
the three may be in any formats.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct, structs

from digline.core.verdict import at_least
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.rows import format_score
from digline.gate.snapshots import SnapshotEntry
from digline.gate.spec import CheckSpec, GateConfig, index_by_key
from digline.run.case import RUN
from digline.store.format import to_builtins
from digline.store.gaps import apply_gap, measure_gap

T = TypeVar("T")
Entry = TypeVar("Entry", BaselineEntry, SnapshotEntry)
TextMerger = Callable[[str, str, str], str | None]
"""Takes the base's text, ours and theirs. Returns None if their lines clash."""

_STRICTER: Mapping[str, Callable[[Any, Any], Any]] = {
    "threshold": max,
    "min_agreement": max,
    "samples": max,
    "baseline_samples": max,
    "false_alarms": max,
    "tolerance": min,
    "cap": min,
    "max_increase": min,
}
"""By the name of a field: what chooses between two of its values."""


class Merger:
    """Each method that merges takes the base, ours and theirs, with None for what a side lacks."""

    def __init__(self, merge_text: TextMerger) -> None:
        self._merge_text = merge_text
        self.clashes: list[str] = []

    def merge_baselines(self, base: Baseline | None, ours: Baseline, theirs: Baseline) -> Baseline:
        if base:
            base, ours, theirs = self._follow_renames(base, ours, theirs)
        else:
            base = Baseline("", GateConfig())
        sides = base, ours, theirs
        cases = {}
        for case_id in sorted(ours.config.cases.keys() | theirs.config.cases.keys()):
            if self._keeps_case(case_id, *sides):
                specs = [side.config.cases.get(case_id) for side in sides]
                cases[case_id] = self._merge_value(f"case `{case_id}`", *specs) or specs[0]
        rules = [structs.replace(side.config, cases={}, artifacts={}) for side in sides]
        artifacts = self._merge_table(self._merge_artifact, *(side.config.artifacts for side in sides))
        config = structs.replace(self._merge_value("rules", *rules), cases=cases, artifacts=artifacts)

        entries = {}
        answers = {}
        for case_id in cases:
            kept, answer = self._merge_case(case_id, config, sides)
            if kept:
                entries[case_id] = kept
            if answer is not None:
                answers[case_id] = answer
        rest = self._merge_fields("the baseline", ("file", "reported_config", "rates", "sources"), sides)
        merged = Baseline(config=config, entries=entries, answers=answers, **rest)
        aggregates = {}
        for check in config.aggregates:
            if entry := self._merge_aggregate(check, merged, sides):
                aggregates[check.key] = entry
        return replace(merged, aggregates=aggregates, figures={**theirs.figures, **ours.figures})

    def merge_snapshots(self, *sides: Mapping[str, SnapshotEntry]) -> dict[str, SnapshotEntry]:
        return self._merge_table(self._merge_verdict, *sides)

    def _merge_verdict(self, name: str, *sides: SnapshotEntry | None) -> SnapshotEntry | None:
        """A snapshot's entry holds its check's limits too, which may have changed by themselves."""
        entry = self._merge_entry(name, *sides)
        if entry is None or None in sides[1:]:
            return entry
        limits = "threshold", "tolerance", "bounds", "min_agreement", "max_increase"
        return structs.replace(entry, **self._merge_fields(name, limits, sides))

    def _follow_renames(self, base: Baseline, ours: Baseline, theirs: Baseline) -> list[Baseline]:
        """Gives all three the ids that either side gave. A case that both renamed gets ours."""
        our_ids = {old: new for new, old in base.under_ids_of(ours.config).former_ids.items()}
        for new, old in base.under_ids_of(theirs.config).former_ids.items():
            if our_ids.setdefault(old, new) != new:
                self.clashes.append(f"case `{old}` became `{our_ids[old]}` and `{new}`; kept the first")
        sides = []
        for side in (base, ours, theirs):
            formers = base.under_ids_of(side.config).former_ids
            cases = {}
            for case_id, case in side.config.cases.items():
                wanted = our_ids.get(formers.get(case_id, case_id), case_id)
                cases[case_id if wanted in side.config.cases else wanted] = case
            sides.append(side.under_ids_of(structs.replace(side.config, cases=cases)))
        return sides

    def _keeps_case(self, case_id: str, base: Baseline, ours: Baseline, theirs: Baseline) -> bool:
        holders = [side for side in (ours, theirs) if case_id in side.config.cases]
        if len(holders) == 2 or case_id not in base.config.cases:
            return True
        entries = holders[0].entries.get(case_id, {})
        for key, before in base.entries.get(case_id, {}).items():
            if key in entries and _has_changed(before, entries[key]):
                self.clashes.append(f"case `{case_id}`: one side removed it, and one changed it; kept it")
                return True
        return False

    def _merge_case(
        self, case_id: str, config: GateConfig, sides: Sequence[Baseline]
    ) -> tuple[dict[str, BaselineEntry], str | None]:
        """Returns a case's entries and its kept answer."""
        base, ours, theirs = sides
        if case_id not in ours.config.cases:
            base, ours = theirs, theirs
        elif case_id not in theirs.config.cases:
            base, theirs = ours, ours
        sides = base, ours, theirs
        version = config.cases[case_id].digest
        before, our_answer, their_answer = (side.answers.get(case_id) for side in sides)
        answer = their_answer if our_answer in (before, None) and their_answer != before else our_answer
        if ours.config.cases[case_id].digest != version:
            answer = their_answer
        elif theirs.config.cases[case_id].digest != version:
            answer = our_answer
        approving = config.approving_checks_of(case_id)
        if approving and len({before, our_answer, their_answer}) == 3:
            self.clashes.append(f"case `{case_id}`: each side approved another answer; kept HEAD's")

        entries = {}
        for check in config.checks_of(case_id):
            candidates = [side.entries.get(case_id, {}).get(check.key) for side in sides]
            current = [entry for entry in candidates[1:] if entry and entry.case_digest == version]
            if len(current) == 1 and None not in candidates[1:] and candidates[0] not in candidates[1:]:
                entry: BaselineEntry | None = current[0]  # The other is of a version that is gone.
            else:
                entry = self._merge_entry(f"{case_id}::{check.row_name}", *candidates)
            if entry is None:
                continue
            if check not in approving and _has_changed(candidates[0], entry):
                # The kept answer may be the other side's, on which this was not measured.
                own = entry.answer
                if own is None:
                    own = our_answer if entry is candidates[1] else their_answer
                entry = structs.replace(entry, answer=None if own == answer else own)
            entries[check.key] = entry
        return entries, answer

    def _merge_entry(
        self, name: str, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        if ours == theirs or theirs == base:
            return ours
        if ours == base or not _has_changed(base, ours):
            return theirs
        if not _has_changed(base, theirs):
            return ours
        if ours is None or theirs is None:
            self.clashes.append(f"{name}: one side removed it, and one changed it; kept it")
            return ours or theirs
        kept = max(ours, theirs, key=_rank_by_strictness)
        if _has_changed(ours, theirs) and _has_changed(theirs, ours):
            self.clashes.append(
                f"{name}: {_describe(ours)} against {_describe(theirs)}; kept {_describe(kept)}"
            )
        return kept

    def _merge_aggregate(
        self, check: CheckSpec, merged: Baseline, sides: Sequence[Baseline]
    ) -> BaselineEntry | None:
        """Scores it over the merged cases, and keeps any move of theirs that it has not accepted."""
        before, ours, theirs = (side.aggregates.get(check.key) for side in sides)
        if ours is None or theirs is None:
            entry = ours or theirs
        else:
            entry = theirs if ours.status == (before.status if before else "fail") else ours
        if entry is None:
            return None
        base_gap, our_gap, their_gap = (measure_gap(side, check.key) or 0 for side in sides)
        gap = our_gap + their_gap - base_gap
        if before not in (ours, theirs):
            gap = max(our_gap, their_gap)
        rescored = apply_gap(merged, entry, gap) or entry
        if at_least(rescored.score, check.threshold):
            return structs.replace(rescored, status="pass")
        if rescored.status == "pass":
            self.clashes.append(f"{RUN}::{check.row_name}: together, the two sides fall below its threshold")
        return rescored

    def _merge_artifact(
        self, name: str, base: str | None, ours: str | None, theirs: str | None
    ) -> str | None:
        text: str | None = None
        if ours and theirs and base not in (ours, theirs):
            text = self._merge_text(base or "", ours, theirs)
        if text is None:
            text = self._merge_value(f"the text of `{name}`", base, ours, theirs)
        return text

    def _merge_table(self, merge: Callable[..., T | None], *sides: Mapping[str, Any]) -> dict[str, T]:
        merged = {}
        for key in {**sides[1], **sides[2]}:
            value = merge(key, *(side.get(key) for side in sides))
            if value is not None:
                merged[key] = value
        return merged

    def _merge_fields(self, owner: str, fields: Iterable[str], sides: Sequence[object]) -> dict[str, Any]:
        merged = {}
        for field in fields:
            values = [getattr(side, field, None) for side in sides]
            merged[field] = self._merge_value(f"{owner}, `{field}`", *values, choose=_STRICTER.get(field))
        return merged

    def _merge_key(self, table: str, key: str, *sides: Any) -> Any:
        return self._merge_value(f"{table}, `{key}`", *sides)

    def _merge_value(self, name: str, *sides: Any, choose: Callable[[Any, Any], Any] | None = None) -> Any:
        """Merges records by field, tables by key, checks by their keys, and lists of names as sets."""
        base, ours, theirs = sides
        # As plain data, since records leave some of their fields out of a comparison.
        plain_base, plain_ours, plain_theirs = to_builtins(sides)
        if plain_theirs in (plain_base, plain_ours):
            return ours
        if plain_ours == plain_base:
            return theirs
        if ours is None or theirs is None:
            self.clashes.append(f"{name}: one side removed it, and one changed it; kept it")
            return theirs if ours is None else ours
        if isinstance(ours, Struct):
            return structs.replace(ours, **self._merge_fields(name, ours.__struct_fields__, sides))
        if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
            before = base if isinstance(base, Mapping) else {}
            return self._merge_table(partial(self._merge_key, name), before, ours, theirs)
        if isinstance(ours, tuple):
            return self._merge_list(base or (), ours, theirs)
        if choose is None:
            self.clashes.append(f"{name}: both sides changed it; kept HEAD's")
            return ours
        kept = choose(ours, theirs)
        self.clashes.append(f"{name}: {ours:g} against {theirs:g}; kept {kept:g}")
        return kept

    def _merge_list(self, *sides: tuple[Any, ...]) -> tuple[Any, ...]:
        base, ours, theirs = sides
        if isinstance((ours + theirs)[0], CheckSpec):  # They differ, so one has an item.
            return tuple(self._merge_table(self._merge_check, *map(index_by_key, sides)).values())
        removed = set(base) - (set(ours) & set(theirs))
        return tuple(name for name in dict.fromkeys(ours + theirs) if name not in removed)

    def _merge_check(
        self, _key: str, base: CheckSpec | None, ours: CheckSpec | None, theirs: CheckSpec | None
    ) -> Any:
        check = ours or theirs
        assert check, "only the keys of either side are merged"
        if None in (ours, theirs) and check == base:
            return None  # It has at most gained the digest of its code.
        return self._merge_value(f"check `{check.row_name}`", base, ours, theirs)


def _has_changed(before: Entry | None, now: Entry | None) -> bool:
    """Tells whether the measurement is another. A key that `before` lacks may only be newer than it."""
    if before is None or now is None:
        return before is not now
    added = {"answer", "endings", "predictions", "wrong_parts", "votes", "masked"}
    old, new = to_builtins([before, now])
    for entry in (old, new):
        entry.pop("judged", None)  # It only saves calls, and either side's does that.
    return any(old.get(key) != new.get(key) for key in old.keys() | (new.keys() - added))


def _rank_by_strictness(entry: BaselineEntry | SnapshotEntry) -> tuple[object, ...]:
    parts = entry.wrong_parts
    return entry.status == "pass", entry.score, parts is not None, -len(parts or ()), len(entry.samples)


def _describe(entry: BaselineEntry | SnapshotEntry) -> str:
    return f"{entry.status} {format_score(entry.score)}"

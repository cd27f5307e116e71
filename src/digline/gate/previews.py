"""Works out, for a page that cannot ask later, what `digline promote --row` would write for each choice.

Every list here is the `edits` of a real plan. Rows of different cases do not bear on each other, so one plan
serves a whole batch of them. Several choices make the union of their edits, with two exceptions:

- A row can save an entry that `@run::baseline` alone would remove. Each choice lists what it `saves`.
- Under the noise gate, a row under `@run` takes as few entries as will do, which depends on the other
  choices. It lists what it `may_take`, so that the page can give the most that would be written.

A choice that would turn other red rows green is refused without them, so each such choice has a `Need`.

A plan goes through the whole run. So in a large suite, the aggregates of groups have only `may_take`, and a
row under `@run` is needed only by a whole batch.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from digline.gate.baseline import BaselineLookup
from digline.gate.draft import Draft
from digline.gate.edits import ANSWER_ROW, Edit, list_edits
from digline.gate.gate import Gate
from digline.gate.promotion import BASELINE_LABEL, HeldRun, Promotion, complete_choice, make_planner
from digline.gate.rows import Row
from digline.gate.spec import SuiteSpec
from digline.gate.stats import samples_of
from digline.run.case import RUN
from digline.run.results import CaseResult

_MOST_PLANNED_CASES = 2_000
"""Over the plans of all groups' aggregates, which then take a second or two."""


@dataclass(frozen=True, slots=True)
class Preview:
    edits: Sequence[Edit]
    saves: Sequence[Edit] = ()
    may_take: Sequence[Edit] | None = None
    """None if its edits are the same beside any other choice."""


@dataclass(frozen=True, slots=True)
class Need:
    chosen: Sequence[str]
    complete: Sequence[str]
    """The chosen labels, and those that must go with them."""
    edits: Sequence[Edit] | None = None
    """Those of exactly the complete choice, if it was planned."""


@dataclass(frozen=True, slots=True)
class Previews:
    by_label: Mapping[str, Preview]
    common: Sequence[Edit]
    """What any promotion writes, such as the digests that an older baseline lacks."""
    of_all: Sequence[Edit]
    needs: Sequence[Need]


@dataclass(frozen=True, slots=True)
class Previewer:
    lookup: BaselineLookup
    spec: SuiteSpec
    results: Mapping[str, CaseResult]

    def preview(self, rows: Sequence[Row], answers: Mapping[str, str]) -> Previews:
        """`answers` has the cases whose kept answer can be chosen, by label."""
        gate = Gate(self.spec.config, self.lookup)
        # With a changed pin, nothing is accepted without the suite's changes.
        needed = [BASELINE_LABEL] if gate.blocked else []
        planner = make_planner(HeldRun(self.lookup, self.spec, self.results), answers)

        def promote(labels: Collection[str]) -> Promotion:
            return planner([*labels, *needed])

        removals = []
        if any(row.is_baseline for row in rows):
            removals = [edit for edit in promote([BASELINE_LABEL]).edits if edit.action == "removed"]
        of_groups = {row.label for row in rows if row.check and row.check.group}
        unplanned = of_groups if len(of_groups) * len(self.results) > _MOST_PLANNED_CASES else set()
        of_all = promote([*answers, *(row.label for row in rows)]).edits
        red = {row.label: row.case for row in rows if row.is_red}
        previews = {}
        needs: list[Need] = []
        for batch in self._batch([row for row in rows if row.label not in unplanned], answers):
            promotion = promote(batch)
            edits = _group_by_case(promotion.edits)
            if red.keys() - batch.keys():
                cleared = {label: red[label] for label in promotion.also_cleared if label in red}
                needs += self._list_needs(promote, batch, cleared)
            saves = {}
            if removals:
                left = set(promote([*batch, BASELINE_LABEL]).edits)
                saves = _group_by_case([edit for edit in removals if edit not in left])
            for label, case in batch.items():
                previews[label] = Preview(_select(edits, case), _select(saves, case))
        for row in rows:
            if row.label in unplanned:
                cases = {RUN, *gate.run_rows[row.name].inputs()}
                most = [edit for edit in of_all if edit.case in cases]
                previews[row.label] = Preview((), may_take=[*most, *self._reach(gate, row)])
            elif row.is_run_wide and not row.is_baseline and self.spec.config.false_alarms is not None:
                previews[row.label] = replace(previews[row.label], may_take=list(self._reach(gate, row)))

        common = promote(()).edits
        if old := gate.lookup.own.baseline:
            common += list_edits(old, Draft(old, self.spec, self.results).finish())
        return Previews(previews, common, of_all, needs)

    def _list_needs(
        self,
        promote: Callable[[Collection[str]], Promotion],
        batch: Mapping[str, str],
        cleared: Mapping[str, str],
    ) -> Iterator[Need]:
        """`batch`, and the rows that accepting all of it turns green, are cases by label."""
        if not cleared:
            return
        choices = [list(batch)]
        can_plan_each = len(batch) * len(self.results) <= _MOST_PLANNED_CASES
        if len(batch) > 1 and RUN in cleared.values() and can_plan_each:
            choices += [[label] for label in batch]
        elif len(batch) > 1:
            for label, case in batch.items():
                if sharing := [other for other in cleared if cleared[other] == case]:
                    yield Need([label], [label, *sharing])
        for chosen in choices:
            complete = complete_choice(promote, chosen)
            if complete != chosen:
                yield Need(chosen, complete, promote(complete).edits)

    def _batch(self, rows: Sequence[Row], answers: Mapping[str, str]) -> list[dict[str, str]]:
        """Returns cases by label. A batch has one row under `@run`, or at most one row of each case."""
        batches: dict[object, dict[str, str]] = {ANSWER_ROW: dict(answers)}
        own_checks: Counter[str] = Counter()
        for row in rows:
            key: object = row.label if row.is_run_wide else (row.name,)
            if row.check and not row.is_run_wide and row.check.key not in self.spec.config.checks_by_key:
                own_checks[row.case] += 1
                key = own_checks[row.case]
            batches.setdefault(key, {})[row.label] = row.case
        return [batch for batch in batches.values() if batch]

    def _reach(self, gate: Gate, row: Row) -> Iterator[Edit]:
        """Yields an edit for all that a row under `@run` counts, unless today's samples only repeat it."""
        if row.check:
            yield Edit(RUN, row.name, "entry", "changed", row.check.key)
        for case, check, now in gate.run_rows[row.name].select_results(self.results):
            before = gate.find_terms(case, check).before
            if before and now.score is not None and len({*samples_of(now), *before.answer_scores}) > 1:
                yield Edit(case, check.row_name, "entry", "changed", check.key)
                if self.spec.keep_answers:
                    yield Edit(case, ANSWER_ROW, "kept answer", "changed")


def _group_by_case(edits: Sequence[Edit]) -> dict[str, list[Edit]]:
    groups: dict[str, list[Edit]] = {}
    for edit in edits:
        groups.setdefault(edit.case, []).append(edit)
    return groups


def _select(groups: Mapping[str, list[Edit]], case: str) -> list[Edit]:
    if case == RUN:
        return list(chain.from_iterable(groups.values()))
    return [*groups.get(case, ()), *groups.get(RUN, ())]

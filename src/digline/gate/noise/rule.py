"""The rule for a case's row under `false_alarms`: sample it, and decide it, by its sequential test.

A row has a test only if the baseline has an entry to test against. One that has none is decided by the fixed
rule, as is every row of a live promotion. A result says which way it was sampled, so it is decided the same
way whenever it is read.
"""

from collections.abc import Iterator, Sequence
from typing import Self, cast

from msgspec import structs

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import pluralize
from digline.gate import decide
from digline.gate.amounts import find_amount
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import Movement
from digline.gate.fixed import RowRule
from digline.gate.noise.allocation import AlphaAllocation
from digline.gate.noise.sequential import SequentialStatus, SequentialTest
from digline.gate.parts import lacks_parts
from digline.gate.protocols import SECOND_LOOK, GateContext, RowTerms, Stage
from digline.gate.rows import Row, format_amount, format_score
from digline.gate.stats import count_passes, count_sides, mean
from digline.run.results import CheckResult

_FEWEST_TO_PROMOTE = 2


class SequentialRule(RowRule):
    def __init__(self, terms: RowTerms, gate: GateContext) -> None:
        super().__init__(terms)
        self._gate = gate
        self._test = gate.share(AlphaAllocation).make_test(terms)
        # A live promotion takes its samples however they look.
        self._steering_test = None if gate.promoting else self._test
        self._fixed_samples = gate.config.count_fixed_samples(terms.case, terms.check)

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        return cls(terms, gate)

    def _make_part_rule(self) -> Self:
        return type(self)(super()._make_part_rule().terms, self._gate)

    def is_adaptive(self) -> bool:
        return self._steering_test is not None

    def samples_wanted(self, scores: Sequence[float | None], stage: Stage = "confirm") -> int:
        return max(self._count_wanted(scores, stage), self._fixed_samples)

    def _count_wanted(self, scores: Sequence[float | None], stage: Stage) -> int:
        if test := self._steering_test:
            if stage == "first" or not scores or None in scores:
                return max(len(scores), 1)  # After an error the row is an ERROR, whatever more would say.
            return SECOND_LOOK if stage == "second" else test.samples_wanted(cast("Sequence[float]", scores))
        gate = self._gate
        if gate.promoting and stage != "first":
            return self._count_for_baseline(scores)
        if gate.promoting:
            return _FEWEST_TO_PROMOTE if gate.config.may_promote_on_two else self.terms.samples
        if gate.baseline is None or (self.terms.before is None and gate.config.samples_unset):
            return 1  # A new row has no noise to allow for.
        return self.terms.samples

    def plan_samples(self) -> tuple[int, int]:
        least = most = self.samples_wanted([], "first")
        if test := self._steering_test:
            most = test.most_samples
            if test.fails_on_any_sample and not test.must_keep_failing:
                most = SECOND_LOOK
        elif self._gate.promoting:
            most = self._most_for_baseline
        return least, max(most, self._fixed_samples)

    @property
    def _most_for_baseline(self) -> int:
        """A row that fails on any sample gets no test of a fall, so more samples would buy it nothing."""
        if self._gate.config.fails_on_any_sample(self.terms.check):
            return self.terms.samples
        return self._gate.config.baseline_samples or self.terms.samples

    def _count_for_baseline(self, scores: Sequence[float | None]) -> int:
        """Returns how many samples a promotion wants: `baseline_samples` if the first `samples` pass.

        A few passing samples cannot tell a steady case from a lucky one, so those are the cases to top up.
        """
        terms = self.terms
        check = terms.check
        most = self._most_for_baseline
        first = [score for score in scores[: terms.samples] if score is not None]
        if most == terms.samples or len(first) < terms.samples:
            return terms.samples

        score = mean(first) if check.cap is None else min(first)  # A budget scores its worst sample.
        score = round(score, DECIMALS)
        pass_rate = count_passes(first, check.threshold) / len(first)
        samples_agree = at_least(max(pass_rate, 1 - pass_rate), self._gate.config.min_agreement or 0)
        if not (at_least(score, check.threshold) and samples_agree):
            return terms.samples

        before = terms.before
        if before and before.status == "pass" and at_least(terms.tolerance, abs(before.score - score)):
            is_topped_up = len(before.samples) >= most and not lacks_parts(check, before)
            if is_topped_up:
                return terms.samples  # The promotion will keep the old entry.
        return most

    def decide_judged(self, now: CheckResult, score: float) -> Row:
        terms, test = self.terms, self._test
        if test is None or not now.adaptive:
            return super().decide_judged(now, score)
        if now.errored:  # The sample that was not judged may have been the bad one.
            further = pluralize(now.errored, "further sample")
            why = f"looked different from the baseline, and {further} could not be judged"
            return terms.make_row(decide.error(why), now)

        status = test.status(now.samples)
        # Means, even for a budget: the worst of fifteen samples is not like the worst of five.
        moved = Movement(mean(test.before) - mean(now.samples), test.tolerance)
        if status == "confirmed" or test.has_fallen_unconfirmed(now):
            decision = self.choose_outcome(now, score, moved)
            if decision.why:
                decision = decision._replace(why=f"{decision.why} ({_describe_evidence(status, now)})")
        elif status == "dip":
            decision = decide.decide_unconfirmed_fall(terms.before, _describe_dip(test, now, terms.before))
        else:
            lenient = structs.replace(terms.flags, strict=False)
            decision = decide.decide(terms.check, now, terms.before, moved, lenient)
            if decision.change == "better" and not test.has_risen(now.samples):
                decision = decide.decide_unconfirmed_rise(decision)

        row = terms.make_row(decision, now)
        if status in ("dip", "confirmed"):
            row.interval = test.interval(now.samples)
        return row


def _describe_evidence(status: SequentialStatus, now: CheckResult) -> str:
    if status == "confirmed":
        return f"confirmed over {len(now.samples)} samples"
    return "seen once" if len(now.samples) == 1 else f"seen over {len(now.samples)} samples"


def _describe_dip(test: SequentialTest, now: CheckResult, before: BaselineEntry | None) -> str:
    if test.check.cap is not None and now.measured and before and before.measured:
        parts = list(_describe_amounts(test, now, before, test.check.cap))
    else:
        parts = list(_describe_scores(test, now))
    if len(now.samples) == 1:
        parts.append("not asked again, since this baseline is too noisy to confirm it")
    return "; ".join(parts)


def _describe_scores(test: SequentialTest, now: CheckResult) -> Iterator[str]:
    samples = now.samples
    yield _describe_means(format_score(mean(samples)), format_score(mean(test.before)), len(samples))
    if len(samples) > 1:
        if test.canary and samples[0] > mean(test.before):
            yield f"highest {format_score(max(samples))}"
        else:
            yield f"lowest {format_score(min(samples))}"
    if not at_least(mean(samples), test.check.threshold):
        yield f"under the threshold of {format_score(test.check.threshold)}"


def _describe_amounts(
    test: SequentialTest, now: CheckResult, before: BaselineEntry, cap: float
) -> Iterator[str]:
    check = test.check
    today = format_amount(check, mean(now.measured))
    then = format_amount(check, mean(before.measured))
    yield _describe_means(today, then, len(now.measured))
    if len(now.measured) > 1:
        yield f"highest {format_amount(check, max(now.measured))}"
    over, _, _ = count_sides(now.measured, cap)
    if over:
        yield f"{pluralize(over, 'sample')} over the cap of {format_amount(check, cap)}"
    elif not at_least(mean(now.samples), check.threshold):
        most = format_amount(check, find_amount(check, check.threshold))
        yield f"over the {most} that the threshold allows"


def _describe_means(today: str, then: str, samples: int) -> str:
    if samples == 1:
        return f"{today} (was {then}) on one sample"
    return f"{today} (was {then}) as the mean of {samples} samples"

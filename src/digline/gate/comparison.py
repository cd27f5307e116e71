"""Everything that a run of one suite has to say. Every report is made from one of these."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from digline.gate.baseline import Baseline, Reference
from digline.gate.gate import Gate
from digline.gate.rows import Change, Row
from digline.gate.rules import BASELINE_ROW, Heading, Rules
from digline.run.results import CaseResult, Evidence, Spend
from digline.run.target import Scalar

UNFINISHED_ROW = "unfinished"
CUT_SHORT = "the run was cut short, so selected rows may be missing"


@dataclass(frozen=True, slots=True)
class Difference:
    """Something under test that changed since the baseline. It explains failures, and gates nothing."""

    kind: Literal["artifact", "config", "list_price"]
    name: str
    before: str | None
    now: str | None
    withheld: bool = False


@dataclass(frozen=True, slots=True)
class Comparison:
    heading: Heading
    rows: tuple[Row, ...]
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    kept_answers: Mapping[str, str] = field(default_factory=dict)
    """The baseline's answers, by case."""
    in_flight: Mapping[str, int] = field(default_factory=dict)
    differences: tuple[Difference, ...] = ()
    causes: tuple[str, ...] = ()
    """Failures that every call met, each once. They may quote a reply."""
    config: Mapping[str, Scalar] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    run_key: str | None = None
    baseline_key: str | None = None
    notes: tuple[str, ...] = ()
    """Whole sentences in digline's own words: a replay, a borrowed baseline, what can be detected."""
    redacted: bool = False

    @property
    def changes(self) -> Counter[Change]:
        """How many scored rows moved each way."""
        return Counter(row.change for row in self.rows if row.case is not None or row.name != BASELINE_ROW)

    @property
    def verdict(self) -> Literal["passed", "failed", "error"]:
        """`error` wins: a run that could not be judged whole says nothing certain."""
        outcomes = {row.outcome for row in self.rows}
        return "error" if "error" in outcomes else "failed" if "failed" in outcomes else "passed"


def compared(
    heading: Heading,
    rules: Rules,
    reference: Reference,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
) -> Comparison:
    config, rates = observed(results)
    baseline = reference.baseline
    borrowed = f"`{heading.environment}` has no baseline, so `{heading.declared_environment}`'s is used."
    return Comparison(
        heading,
        tuple(rows),
        evidence={case: result.evidence for case, result in results.items()},
        kept_answers={case: baseline.answers[case] for case in results if case in baseline.answers}
        if baseline
        else {},
        in_flight={case: result.in_flight for case, result in results.items()},
        differences=tuple(_differences(baseline, rules, config, rates)) if baseline else (),
        causes=tuple(dict.fromkeys(cause for result in results.values() for cause in result.causes)),
        config={**rules.config, **config},
        baseline_key=reference.key,
        notes=(borrowed,) if reference.borrowed else (),
    )


def compared_run(
    heading: Heading,
    gate: Gate,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
    *,
    spend: Spend,
    run_key: str | None,
    notes: Iterable[str],
) -> Comparison:
    """A whole run, with its cases in declared order however they arrived."""
    ordered = {case: results[case] for case in gate.rules.cases if case in results}
    comparison = compared(heading, gate.rules, gate.reference, rows, ordered)
    return replace(comparison, spend=spend, run_key=run_key, notes=(*comparison.notes, *notes, *gate.notes))


def unfinished(comparison: Comparison, why: str) -> Comparison:
    """A report must not say "passed" of a run that did not reach all that it was asked to."""
    if comparison.verdict != "passed":
        return replace(comparison, notes=(*comparison.notes, f"{why[0].upper()}{why[1:]}."))
    return replace(comparison, rows=(*comparison.rows, Row(None, UNFINISHED_ROW, "error", "not_judged", why)))


def observed(results: Mapping[str, CaseResult]) -> tuple[Mapping[str, Scalar], Mapping[str, Scalar]]:
    """The configuration and the rates that the target reported, whatever order the cases ended in."""
    config = min((case for case, result in results.items() if result.config), default=None)
    rates = min((case for case, result in results.items() if result.rates), default=None)
    return results[config].config if config else {}, results[rates].rates if rates else {}


def _differences(
    baseline: Baseline, rules: Rules, config: Mapping[str, Scalar], rates: Mapping[str, Scalar]
) -> Iterator[Difference]:
    yield from _between("artifact", baseline.rules.artifacts, rules.artifacts)
    # With no answer in hand, nothing is known of what the target would have reported.
    before = {**baseline.rules.config, **(baseline.reported_config if config else {})}
    now = {**rules.config, **config}
    yield from _between("config", before, now)
    same_model = before.get("model") == now.get("model")
    if same_model and baseline.rates.get("pricing") == rates.get("pricing") == "list":
        yield from _between("list_price", baseline.rates, rates)


def _between(
    kind: Literal["artifact", "config", "list_price"], before: Mapping[str, Scalar], now: Mapping[str, Scalar]
) -> Iterator[Difference]:
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            texts = [None if side.get(name) is None else str(side[name]) for side in (before, now)]
            yield Difference(kind, name, texts[0], texts[1])

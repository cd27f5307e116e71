"""What particular kinds of check need of the engine, each as a `Trait`.

Most checks need nothing, and appear nowhere here. To add a trait, write its class and list it at the end of
this file. One that needs a whole suite has a file of its own, as `pairing.py` and `predictions.py` do.
"""

from dataclasses import replace
from typing import Any

from digline.checks.reading import Reading, find_inputs
from digline.checks.retrieval import MissingIds, Retrieval, Selection
from digline.checks.tools import ToolCheck
from digline.checks.wrappers import is_unread, list_leaves, unwrap, walk
from digline.core.base import AssertionBase
from digline.core.data import dump_models
from digline.core.values import EvaluatorInputs, output_kind
from digline.core.verdict import PAIRS_JUDGED, Verdict
from digline.engine.pairing import AnswerPairer
from digline.engine.predictions import Predictor
from digline.engine.score import (
    CheckSamples,
    Sample,
    Scoring,
    Trait,
    build_inputs,
    get_implementation,
    select_inputs,
)
from digline.gate.gate import Gate
from digline.gate.spec import CheckSpec
from digline.run.masking import Masker
from digline.run.results import ERRORED_VOTES, CheckResult
from digline.run.suite import LoadedSuite


class _Votes(Trait):
    """Keeps the votes of a check that runs several times on each answer."""

    def applies(self, check: CheckSpec) -> bool:
        return check.repeats > 1 or check.judge_calls > 1

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        if len(samples.taken) == 1 and not result.adaptive:
            # With one answer, the votes are the only samples there are.
            result.samples = tuple(samples.shown.verdict.score.metadata.get("scores", ()))
            result.votes = bool(result.samples)
        errored = sum(sample.verdict.score.metadata.get("errored_samples", 0) for sample in samples.judged)
        if errored:
            result.metadata = {**result.metadata, ERRORED_VOTES: errored}


class _Measurements(Trait):
    """Keeps a budget's measurements, so that they can be scored again under another cap."""

    def applies(self, check: CheckSpec) -> bool:
        return check.measure is not None

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        measure = samples.check.measure or ""
        result.measured = tuple(sample.verdict.score.metadata[measure] for sample in samples.judged)


class _ExpectedCalls(Trait):
    """Keeps a check's `expected_calls`, which reports set beside the tool calls that were made."""

    def applies(self, check: CheckSpec) -> bool:
        return hasattr(unwrap(get_implementation(check)), "expected_calls")

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        inner: Any = unwrap(get_implementation(samples.check))
        result.expected_calls = scoring.masker.calls(inner.expected_calls)


class _OwnExpected(Trait):
    """Keeps a check's own `expected`, which a failure shows in place of the case's."""

    def applies(self, check: CheckSpec) -> bool:
        return bool(self._list_values(check))

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        result.expected = "\n".join(map(scoring.masker.value, self._list_values(samples.check)))

    def _list_values(self, check: CheckSpec) -> list[Any]:
        values = []
        for inner in walk(get_implementation(check)):
            if isinstance(inner, Reading) and inner.has_expected:
                values.append(dump_models(inner.expected))
        return values


class _NoExpected(Trait):
    """Notes that the case's `expected` has no bearing on a check of what the target did."""

    def applies(self, check: CheckSpec) -> bool:
        return all(isinstance(leaf, ToolCheck | Retrieval) for leaf in list_leaves(get_implementation(check)))

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        result.ignores_expected = samples.case.expected is not None


class _MissingIds(Trait):
    """Names the ids that a check on ids missed, since its reason has only counts."""

    def applies(self, check: CheckSpec) -> bool:
        return isinstance(unwrap(get_implementation(check)), Retrieval | Selection)

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        # Whatever its status: a row can be worse than its baseline and still reach its threshold.
        missing = self._find(samples.shown, samples, scoring)
        if missing is None or not (missing.ids or missing.k):
            return
        numbers = [sample.answer.sample for sample in samples.taken]
        by_sample = []
        # Reports find an answer by its place, which is its number only if none was skipped.
        if len(numbers) > 1 and numbers == list(range(len(numbers))):
            for sample in samples.taken:
                found = self._find(sample, samples, scoring)
                by_sample.append(found.ids if found else ())
        one_turn = missing.kind == "relevant" and bool(samples.shown.answer.activity.earlier_passages)
        result.missing = replace(missing, by_sample=tuple(by_sample), one_turn=one_turn)

    def _find(self, sample: Sample, samples: CheckSamples, scoring: Scoring) -> MissingIds | None:
        if sample.verdict.status == "error" or is_unread(sample.verdict):
            return None
        check = get_implementation(samples.check)
        inner: Any = unwrap(check)
        inputs = select_inputs(inner, find_inputs(check, build_inputs(samples.case, sample.answer)), scoring)
        if isinstance(inputs, Verdict):
            return None
        missing: MissingIds = inner.find_missing(inputs)
        return replace(missing, ids=tuple(map(scoring.masker.text, missing.ids)))


class _MissingInput(Trait):
    """Notes that a judge was shown an answer without what it answers."""

    def applies(self, check: CheckSpec) -> bool:
        return check.kind == "judged"

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        if samples.case.calibration and not samples.case.vars:
            return  # It has no question that could have been left out.
        check = get_implementation(samples.check)
        for answer, verdict in samples.judged:
            asked_nothing = verdict.score.metadata.get(PAIRS_JUDGED) == 0
            if not asked_nothing and _lacks_input(check, build_inputs(samples.case, answer)):
                result.no_input = True


def _lacks_input(check: AssertionBase, inputs: EvaluatorInputs) -> bool:
    """Tells whether the check's judge is shown an answer without what it answers.

    A check sets `SHOWS_INPUT` if its prompt would have the input.
    """
    shows_input = any(getattr(leaf, "SHOWS_INPUT", False) for leaf in list_leaves(check))
    if not shows_input or inputs.input or inputs.conversation:
        return False
    if output_kind(inputs.output) == "conversation":
        return all(message.role == "assistant" for message in inputs.output)
    return True


VERDICT_TRAITS = (_Votes(), _Measurements())
"""Those that bear on a row's outcome, and need no more than the verdict."""

COMMON_TRAITS = (
    *VERDICT_TRAITS,
    _ExpectedCalls(),
    _OwnExpected(),
    _NoExpected(),
    _MissingIds(),
    _MissingInput(),
)
"""Those that need no suite."""


def list_suite_traits(loaded: LoadedSuite, gate: Gate, masker: Masker) -> list[Trait]:
    return [
        *COMMON_TRAITS,
        Predictor(gate.config, loaded.suite.cases),
        AnswerPairer(loaded, gate.approved, masker),
    ]

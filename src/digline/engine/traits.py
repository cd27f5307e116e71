"""What particular kinds of check need of the engine, each as a `Trait`.

Most checks need nothing, and appear nowhere here. To add a trait, write its class and list it at the end of
this file.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from digline._util.secrets import scrub
from digline.checks.aggregates import name_class
from digline.checks.expected import is_structure
from digline.checks.repeated import unwrap
from digline.checks.retrieval import MissingIds, Retrieval, Selection
from digline.checks.short_answers import ContainsExpected
from digline.checks.text import normalize
from digline.core.base import AssertionBase, CannotJudge, is_built_in
from digline.core.digest import digest
from digline.core.judges import format_variables
from digline.core.values import EvaluatorInputs, output_kind
from digline.core.verdict import PAIRS_JUDGED, Verdict
from digline.core.wording import join_names
from digline.engine.evidence import MOST_CHARACTERS, Masker, format_answer, is_cut, is_withheld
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
from digline.gate.pairwise import ApprovedAnswers
from digline.gate.spec import CheckSpec, GateConfig
from digline.run.case import Case
from digline.run.results import ERRORED_VOTES, Answer, CheckResult, Pairing
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

_TOO_LONG = f"is cut at {MOST_CHARACTERS:,} characters, so a difference after that would go unseen"


class _Votes(Trait):
    """Keeps the votes of a check that runs several times on each answer."""

    def applies(self, check: CheckSpec) -> bool:
        return check.repeats > 1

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

    WORST_SAMPLE_DECIDES = True

    def applies(self, check: CheckSpec) -> bool:
        return check.measure is not None

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        measure = samples.check.measure or ""
        result.measured = tuple(sample.verdict.score.metadata[measure] for sample in samples.judged)


class _Ban(Trait):
    """Has a ban cover every answer that was paid for."""

    SEES_EVERY_ANSWER = True

    def applies(self, check: CheckSpec) -> bool:
        return check.is_ban


class _WrongParts(Trait):
    """Keeps the names of each answer's wrong parts. Any check may give them."""

    def applies(self, check: CheckSpec) -> bool:
        return True

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        result.wrong_parts = samples.list_wrong_parts(scoring.masker)


class _ExpectedCalls(Trait):
    """Keeps a check's `expected_calls`, which reports set beside the tool calls that were made."""

    def applies(self, check: CheckSpec) -> bool:
        return hasattr(unwrap(get_implementation(check)), "expected_calls")

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        inner: Any = unwrap(get_implementation(samples.check))
        result.expected_calls = scoring.masker.calls(inner.expected_calls)


class _MissingIds(Trait):
    """Names the ids that a check on ids missed, since its reason has only counts."""

    def applies(self, check: CheckSpec) -> bool:
        return isinstance(unwrap(get_implementation(check)), Retrieval | Selection)

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        answer, verdict = samples.shown
        if verdict.status != "fail":
            return
        inner: Any = unwrap(get_implementation(samples.check))
        inputs = select_inputs(inner, build_inputs(samples.case, answer), scoring)
        if isinstance(inputs, Verdict):
            return
        missing = inner.find_missing(inputs)
        if missing.ids:
            result.missing = MissingIds(missing.kind, tuple(map(scoring.masker.text, missing.ids)))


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
    if not getattr(unwrap(check), "SHOWS_INPUT", False) or inputs.input or inputs.conversation:
        return False
    if output_kind(inputs.output) == "conversation":
        return all(message.role == "assistant" for message in inputs.output)
    return True


class _Predictor(Trait):
    """Finds the class that an answer names, for the checks that a `Classification` counts.

    A prediction is always one of the suite's class names, so that no other text of an answer is stored.
    """

    def __init__(self, config: GateConfig, cases: Iterable[Case]) -> None:
        self._config = config
        self._counted = {aggregate.over for aggregate in config.aggregates if aggregate.metric}
        self._expected: dict[str, Any] = {}
        """An `expected` of each class."""
        for case in cases:
            if name := config.cases[case.id].class_name:
                self._expected.setdefault(name, case.expected)
        self._by_folded: dict[str, list[str]] = {}
        for name in self._expected:
            self._by_folded.setdefault(_fold(name), []).append(name)

    def applies(self, check: CheckSpec) -> bool:
        return check.key in self._counted

    def review(self, case: Case, check: CheckSpec, answer: Answer, verdict: Verdict) -> Verdict:
        """Fails an answer on which `ContainsExpected` passed, if it names another class."""
        inner = unwrap(get_implementation(check))
        true_class = self._get_class(case)
        if true_class is None or not verdict.passed or not isinstance(inner, ContainsExpected):
            return verdict
        named = inner.find_named(answer.output, self._expected)
        if all(true_class in alike for alike in named):
            return verdict
        what = "several classes, so it counts as none" if len(named) > 1 else "a longer class than `expected`"
        names = sorted(set().union(*named))
        return inner._binary(False, f"the output names {what}: {join_names(names)}")

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        if self._get_class(samples.case) is None:
            return
        check = get_implementation(samples.check)
        predictions = [self._predict(samples.case, check, sample, scoring) for sample in samples.judged]
        result.predictions = tuple(predictions)

    def _get_class(self, case: Case) -> str | None:
        return self._config.cases[case.id].class_name

    def _predict(self, case: Case, check: AssertionBase, sample: Sample, scoring: Scoring) -> str | None:
        """Returns the class that the answer names, or None unless it names exactly one."""
        if sample.verdict.passed:
            return self._get_class(case)
        named = self._find_classes(check, build_inputs(case, sample.answer), scoring)
        if len(named) != 1 or self._get_class(case) in named:  # A failed answer is never counted as right.
            return None
        return named.pop()

    def _find_classes(self, check: AssertionBase, inputs: EvaluatorInputs, scoring: Scoring) -> set[str]:
        inner = unwrap(check)
        if isinstance(inner, ContainsExpected):
            return set().union(*inner.find_named(inputs.output, self._expected))
        name = name_class(inputs.output)
        if name is not None and name in self._expected:
            return {name}
        # A judge costs money, and a custom check may do anything, so neither is asked again.
        if is_built_in(check) and check.KIND == "deterministic":
            return self._try_classes(check, inputs, scoring)
        return self._match_loosely(inputs.output)

    def _try_classes(self, check: AssertionBase, inputs: EvaluatorInputs, scoring: Scoring) -> set[str]:
        """Returns the classes with which, as `expected`, the answer would pass with the best score."""
        scores = {}
        for name, expected in self._expected.items():
            selected = select_inputs(check, replace(inputs, expected=expected), scoring)
            verdict = selected if isinstance(selected, Verdict) else check(selected)
            if verdict.passed:
                scores[name] = verdict.score.score or 0
        best = max(scores.values(), default=0)
        return {name for name, score in scores.items() if score == best}

    def _match_loosely(self, output: object) -> set[str]:
        """Returns the classes that equal the text or a table's value, ignoring case and outer space."""
        values = output.values() if isinstance(output, Mapping) else [output]
        classes: set[str] = set()
        for value in values:
            if name := name_class(value):
                classes.update(self._by_folded.get(_fold(name), ()))
        return classes


def _fold(name: str) -> str:
    return normalize(name.strip(), case_sensitive=False)


class _AnswerPairer(Trait):
    """Gives a `Pairwise` check the two answers of a case, as texts that have been treated alike.

    The baseline keeps an answer only as reports show it: as masked text. So today's goes the same way before
    it is compared. The judge's background is likewise only what holds for both: what the target retrieved or
    was told today would favour today's answer.
    """

    def __init__(self, loaded: LoadedSuite, approved: ApprovedAnswers, masker: Masker) -> None:
        self._approved = approved
        self._masker = masker
        self._parses_json = loaded.suite.parse == "json"
        # A built-in target's input is the case's variables in a template, which is itself under test.
        self._input_is_rendered = isinstance(loaded.target, BuiltInTarget)

    def applies(self, check: CheckSpec) -> bool:
        return check.approves_answer

    def prepare(
        self, case: Case, check: CheckSpec, answer: Answer, inputs: EvaluatorInputs
    ) -> EvaluatorInputs:
        """With no approved answer, today's is paired with itself, at no call. Raises `CannotJudge`."""
        output = answer.output
        if not (output_kind(output) or (self._parses_json and is_structure(output))):
            return EvaluatorInputs(output)  # For the check to refuse.
        today = format_answer(answer, self._masker)
        if is_withheld(today):
            raise CannotJudge(f"the answer cannot be kept as text, and so cannot be compared: {today}")
        if is_cut(today):
            raise CannotJudge(f"the answer {_TOO_LONG}. Have the target return less, or use another check.")

        approved = self._approved.find(case.id)
        if approved is None:
            return EvaluatorInputs(today, approved=today)
        self._require_comparable(case, check, approved)
        if approved != today:
            is_json = not (isinstance(output, str) or answer.conversation)
            approved = self._masker.mask_again(approved, is_json=is_json)
        asked = self._choose_input(case, answer)
        return EvaluatorInputs(today, asked, context=case.context, approved=approved)

    def _require_comparable(self, case: Case, check: CheckSpec, approved: str) -> None:
        if is_cut(approved):
            raise CannotJudge(f"the approved answer {_TOO_LONG}. Promote the row to approve today's answer.")
        masked_for = self._approved.find_masks(case.id, check)
        gone = [name for name in masked_for if name not in self._masker.patterns]
        if gone:
            raise CannotJudge(
                f"the approved answer was masked for {join_names(gone)}, and today's is not, which could "
                "tilt the verdict. Restore the pattern, or promote the row to approve today's answer."
            )

    def _choose_input(self, case: Case, answer: Answer) -> str | None:
        if answer.conversation:
            return None  # Each text is a whole transcript.
        if self._input_is_rendered and case.vars:
            return format_variables(case.vars, scrub)
        return answer.input

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: Scoring) -> None:
        """The answer to approve is the most frequent, or else the first. No verdict has a say in that."""
        if result.status == "error":
            return
        answers = [sample.answer for sample in samples.judged]
        texts = [format_answer(answer, self._masker) for answer in answers]
        text = max(texts, key=texts.count)
        approved = self._approved.find(samples.case.id)
        result.pairing = Pairing(
            approved=None if approved is None else digest(approved),
            answer=digest(text),
            sample=answers[texts.index(text)].sample,
            masked=self._masker.find_patterns(text),
            answers=len(answers),
        )


COMMON_TRAITS = (
    _Votes(),
    _Measurements(),
    _Ban(),
    _WrongParts(),
    _ExpectedCalls(),
    _MissingIds(),
    _MissingInput(),
)
"""Those that need no suite."""


def list_suite_traits(loaded: LoadedSuite, gate: Gate, masker: Masker) -> list[Trait]:
    return [
        *COMMON_TRAITS,
        _Predictor(gate.config, loaded.suite.cases),
        _AnswerPairer(loaded, gate.approved, masker),
    ]

"""Finds the class that an answer names, for the checks that a `Classification` counts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from digline.core.base import AssertionBase
from digline.core.checks import CHECK_TYPES
from digline.core.checks.judged import unwrap
from digline.core.checks.text import normalize
from digline.core.checks.words import ContainsExpected
from digline.core.classification import name_class
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict, with_truth
from digline.core.wording import join_names
from digline.gate.spec import GateConfig
from digline.run.case import Case

RunCheck = Callable[[EvaluatorInputs], Verdict]


def _fold(name: str) -> str:
    return normalize(name.strip(), case_sensitive=False)


class Predictor:
    """Turns answers into the suite's class names, so that no other text is stored as a prediction."""

    def __init__(self, config: GateConfig, cases: Iterable[Case]) -> None:
        self._config = config
        self._counted = {each.over for each in config.aggregates if each.metric}
        self._expected: dict[str, Any] = {}
        """An `expected` of each class."""
        for case in cases if self._counted else ():
            if name := config.cases[case.id].class_name:
                self._expected.setdefault(name, case.expected)
        self._by_folded: dict[str, list[str]] = {}
        for name in self._expected:
            self._by_folded.setdefault(_fold(name), []).append(name)

    def applies(self, case_id: str, check_key: str) -> bool:
        return check_key in self._counted and self._config.cases[case_id].class_name is not None

    def predict(
        self, case_id: str, check: AssertionBase, inputs: EvaluatorInputs, verdict: Verdict, run: RunCheck
    ) -> tuple[str | None, Verdict]:
        """Returns the class that the answer names, or None, and the verdict that counts.

        That is the given one, unless `ContainsExpected` passed on an answer that names another class.
        `run` runs the check on other inputs, in the way that gave the verdict.
        """
        own = self._config.cases[case_id].class_name
        if isinstance(inner := unwrap(check), ContainsExpected):
            return self._predict_by_words(own, inner, inputs.output, verdict)
        if verdict.passed:
            return own, verdict
        if (named := name_class(inputs.output)) not in self._expected:
            # A judge costs money, and a custom check may do anything, so neither is asked again.
            can_ask = type(check) in CHECK_TYPES.values() and check.KIND == "deterministic"
            found = self._ask_check(run, inputs) if can_ask else self._match_loosely(inputs.output)
            named = found.pop() if len(found) == 1 else None
        return None if named == own else named, verdict

    def _predict_by_words(
        self, own: str | None, check: ContainsExpected, output: str, verdict: Verdict
    ) -> tuple[str | None, Verdict]:
        named = check.find_named(output, self._expected)
        others = sorted(name for alike in named if own not in alike for name in alike)
        if not others:
            return own if verdict.passed else None, verdict
        if verdict.passed:
            what = "several classes, so it counts as none" if named[1:] else "a longer class than `expected`"
            reason = f"the output names {what}: {join_names(sorted(set().union(*named)))}"
            verdict = with_truth(check._binary(False, reason), False)
        return others[0] if len(named) == len(others) == 1 else None, verdict

    def _ask_check(self, run: RunCheck, inputs: EvaluatorInputs) -> set[str]:
        """Returns the classes with which, as `expected`, the answer would pass with the best score."""
        verdicts = ((name, run(replace(inputs, expected=each))) for name, each in self._expected.items())
        scores = {name: verdict.score.score or 0 for name, verdict in verdicts if verdict.passed}
        best = max(scores.values(), default=0)
        return {name for name, score in scores.items() if score == best}

    def _match_loosely(self, output: object) -> set[str]:
        """Returns the classes that the text, or a table's values, are but for letter case and outer space."""
        names = map(name_class, output.values() if isinstance(output, Mapping) else [output])
        return {each for name in names if name for each in self._by_folded.get(_fold(name), ())}

"""Finds the class that an answer names, for the checks that a `Classification` counts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from digline.core.base import AssertionBase
from digline.core.checks import CHECK_TYPES
from digline.core.checks.text import normalize
from digline.core.classification import name_class
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict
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
    ) -> str | None:
        """Returns the case's own class if the check passed, else the other class that is named, or None.

        `run` runs the check on other inputs, in the way that gave the verdict.
        """
        own = self._config.cases[case_id].class_name
        if verdict.passed:
            return own
        if (named := name_class(inputs.output)) not in self._expected:
            # A judge costs money, and a custom check may do anything, so neither is asked again.
            can_ask = type(check) in CHECK_TYPES.values() and check.KIND == "deterministic"
            found = self._ask_check(run, inputs) if can_ask else self._match_loosely(inputs.output)
            named = found.pop() if len(found) == 1 else None
        return None if named == own else named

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

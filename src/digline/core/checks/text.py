"""Checks on what a text holds, and on how long it is."""

from dataclasses import dataclass
from typing import Literal

from digline.core.checks.built_in import BuiltInCheck
from digline.core.checks.comparing import normal
from digline.core.checks.patterns import Pattern, search
from digline.core.errors import Problem, Refusal
from digline.core.fields import Count, Share, Text, Threshold, conform
from digline.core.values import TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import counted, shortened


class _TextCheck(BuiltInCheck):
    __slots__ = ()

    BINARY = True
    accepts = TEXT_ONLY


def _look_for(needle: str, text: str, case_sensitive: bool) -> tuple[bool, str]:
    found = normal(needle, case_sensitive) in normal(text, case_sensitive)
    return found, f'the output {"contains" if found else "does not contain"} "{needle}"'


@dataclass(frozen=True, slots=True)
class Contains(_TextCheck):
    """The text holds a fragment."""

    TYPE = "contains"

    needle: Text
    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        found, reason = _look_for(self.needle, inputs.output, self.case_sensitive)
        return self._binary(found, reason)


@dataclass(frozen=True, slots=True)
class NotContains(_TextCheck):
    """The text does not hold a fragment."""

    TYPE = "not_contains"

    needle: Text
    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        found, reason = _look_for(self.needle, inputs.output, self.case_sensitive)
        return self._binary(not found, reason)


@dataclass(frozen=True, slots=True)
class Affix(_TextCheck):
    """The text starts, or ends, with a fragment."""

    TYPE = "affix"

    affix: Text
    at: Literal["start", "end"] = "start"
    case_sensitive: bool = True
    name: str = ""
    """Left empty, it becomes `starts_with` or `ends_with`."""
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        conform(self)
        object.__setattr__(self, "name", self.name or f"{self.at}s_with")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        text, affix = normal(inputs.output, self.case_sensitive), normal(self.affix, self.case_sensitive)
        found = text.startswith(affix) if self.at == "start" else text.endswith(affix)
        verb = f"{self.at}s" if found else f"does not {self.at}"
        return self._binary(found, f'the output {verb} with "{self.affix}"')


@dataclass(frozen=True, slots=True)
class Regex(_TextCheck):
    """A regular expression matches somewhere in the text."""

    TYPE = "regex"

    pattern: Pattern
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        found = search(self.pattern, normal(inputs.output)) is not None
        verb = "matches" if found else "does not match"
        return self._binary(found, f"the output {verb} `{shortened(self.pattern, 120)}`")


@dataclass(frozen=True, slots=True)
class Length(_TextCheck):
    """The text's length, in characters or words, is within inclusive bounds."""

    TYPE = "length"

    minimum: Count | None = None
    maximum: Count | None = None
    unit: Literal["characters", "words"] = "characters"
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        conform(self)
        if self.maximum is None and not self.minimum:
            message = "every text would pass. Give a `maximum`, or a `minimum` above 0."
            raise Refusal(Problem(message, "minimum"), subject="Length")
        if self.maximum is not None and (self.minimum or 0) > self.maximum:
            message = f"no text can pass: `minimum` {self.minimum} is above `maximum` {self.maximum}."
            raise Refusal(Problem(message + " Swap them.", "minimum"), subject="Length")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        length = len(inputs.output.split() if self.unit == "words" else normal(inputs.output))
        measured = {"length": length, "unit": self.unit, "minimum": self.minimum, "maximum": self.maximum}
        metadata = {key: value for key, value in measured.items() if value is not None}
        reason = f"the output has {counted(length, self.unit[:-1])}"
        if self.minimum is not None and length < self.minimum:
            return self._binary(False, f"{reason}, under the minimum of {self.minimum:,}", metadata)
        if self.maximum is not None and length > self.maximum:
            return self._binary(False, f"{reason}, over the maximum of {self.maximum:,}", metadata)
        return self._binary(True, reason, metadata)

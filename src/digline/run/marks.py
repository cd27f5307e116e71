"""Answers that were marked pass or fail, and what a judged check made of them, for `digline audit`."""

from dataclasses import dataclass

from digline.core.verdict import Status
from digline.run.case import Case
from digline.run.results import Answer, CheckResult, Evidence


@dataclass(frozen=True, slots=True)
class MarkedAnswer:
    case: Case
    """Its id is the answer's number in the file, since one question may have several marked answers."""
    answer: Answer
    mark: Status
    line: int | None
    id: str | None
    """As the file writes it. None is derived, so none quotes a question."""


@dataclass(frozen=True, slots=True)
class JudgedMark:
    """A marked answer with the check's result. Its text is masked as in a run."""

    number: int
    line: int | None
    id: str | None
    mark: Status
    result: CheckResult
    evidence: Evidence

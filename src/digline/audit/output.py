"""What `digline audit` found, as terminal text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from digline.audit.agreement import (
    FEWEST_OF_A_MARK,
    FOLDS,
    BestThreshold,
    Confusion,
    Estimate,
    MarkedScore,
    find_best_threshold,
)
from digline.audit.labels import JudgedMark
from digline.core.verdict import at_least
from digline.core.wording import pluralize
from digline.gate.spec import CheckSpec
from digline.report.failures import format_fields, limit_text
from digline.report.json import convert_stats
from digline.report.redaction import WITHHELD
from digline.report.text import RunOutcome, format_grid, format_stats, make_printable, to_one_line
from digline.run.results import CallStats, CheckResult, Evidence

_FIGURES = {
    "agreement": "agreement",
    "true_positive_rate": "true-positive rate",
    "true_negative_rate": "true-negative rate",
    "kappa": "Cohen's kappa",
}
_MOST_DISAGREEMENTS, _MOST_UNJUDGED = 20, 3


@dataclass(frozen=True)
class Audit:
    """One check's verdicts, held against the marks of one file."""

    check: CheckSpec
    file: str
    marks: Sequence[JudgedMark]
    spend: CallStats
    min_kappa: float | None = None
    causes: Sequence[str] = ()
    """In full, the failures that every call would meet."""
    notes: Sequence[str] = ()
    redacted: bool = False

    @cached_property
    def judged(self) -> list[JudgedMark]:
        return [answer for answer in self.marks if answer.result.status != "error"]

    @cached_property
    def unjudged(self) -> list[JudgedMark]:
        return [answer for answer in self.marks if answer.result.status == "error"]

    @cached_property
    def disagreements(self) -> list[JudgedMark]:
        """Those furthest from the threshold come first."""
        found = (answer for answer in self.judged if answer.result.status != answer.mark)
        return sorted(
            found, key=lambda answer: -round(abs((answer.result.score or 0) - self.check.threshold), 6)
        )

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion.count(
            (answer.mark == "pass", answer.result.status == "pass") for answer in self.judged
        )

    @cached_property
    def best(self) -> BestThreshold | None:
        scores = [MarkedScore(answer.mark == "pass", answer.result.score or 0.0) for answer in self.judged]
        return find_best_threshold(scores, self.check.threshold)

    @property
    def outcome(self) -> RunOutcome:
        if self.unjudged:
            return "error"
        kappa = self.confusion.kappa
        return (
            "passed"
            if self.min_kappa is None or (kappa and at_least(kappa.value, self.min_kappa))
            else "failed"
        )


def redact_audit(audit: Audit) -> Audit:
    """Returns the audit without inputs, answers or reasons."""
    marks = [
        replace(answer, result=_withhold_reason(answer.result), evidence=Evidence()) for answer in audit.marks
    ]
    causes = [f"every call failed in the same way {WITHHELD}"] if audit.causes else []
    return replace(audit, marks=marks, causes=causes, redacted=True)


def _withhold_reason(result: CheckResult) -> CheckResult:
    return CheckResult(result.status, result.score, errored=result.unjudged_samples, no_input=result.no_input)


def _list_notes(audit: Audit) -> Iterator[str]:
    confusion = audit.confusion
    if not confusion.total:
        yield "No answer could be judged, so no figure is defined."
    elif not confusion.kappa:
        mark, rate = ("fail", "true-negative") if confusion.marked_pass else ("pass", "true-positive")
        undefined = f"so kappa and the {rate} rate are undefined"
        if any(answer.mark == mark for answer in audit.unjudged):
            yield f"No answer that is marked `{mark}` was judged, {undefined}."
        else:
            yield f"No answer is marked `{mark}`, {undefined}. Add some."
    elif not audit.best:
        yield f"A best threshold needs at least {FEWEST_OF_A_MARK} judged answers of each mark."
    if blind := sum(answer.result.no_input for answer in audit.marks):
        yield f"The judge saw {pluralize(blind, 'answer')} with no input. Give `input`, or the variables."
    if partly := sum(answer.result.unjudged_samples > 0 for answer in audit.judged):
        yield f"On {pluralize(partly, 'answer')}, some of the judge's votes are missing, and the rest count."
    yield from audit.notes


def _describe_outcome(audit: Audit) -> str | None:
    kappa, least = audit.confusion.kappa, audit.min_kappa
    if audit.unjudged:
        count = f"{len(audit.unjudged):,} of {pluralize(len(audit.marks), 'answer')}"
        return f"Error: {count} could not be judged. The figures leave them out."
    if least is None:
        return None
    if kappa is None:
        return f"Failed: kappa is undefined, so it does not meet --min-kappa {least:g}."
    if audit.outcome == "failed":
        return f"Failed: kappa is {kappa.value:.6g}, below --min-kappa {least:g}."
    doubt = (
        "" if at_least(kappa.interval[0], least) else " Its interval reaches below that: mark more answers."
    )
    return f"Passed: kappa is {kappa.value:.6g}, which meets --min-kappa {least:g}.{doubt}"


def format_audit(audit: Audit, *, full: bool) -> str:
    """Returns the answers to look at, and then the figures. Without `full`, long text is shortened."""
    check, confusion = audit.check, audit.confusion
    counts = [  # Each empty column is an indent.
        ("", "", "", "judged pass", "judged fail"),
        ("", "marked pass", "", f"{confusion.true_positive:,}", f"{confusion.false_negative:,}"),
        ("", "marked fail", "", f"{confusion.false_positive:,}", f"{confusion.true_negative:,}"),
    ]
    ending = [
        format_stats(audit.spend, "judge call", "reply", "replies") if audit.spend.calls else None,
        *(f"Cause: {cause}" for cause in audit.causes),
        *_list_notes(audit),
        _describe_outcome(audit),
    ]
    paragraphs = [
        *_format_marks(audit, audit.disagreements, None if full else _MOST_DISAGREEMENTS, "in disagreement"),
        *_format_marks(audit, audit.unjudged, None if full else _MOST_UNJUDGED, "not judged"),
        to_one_line(
            f"`{check.row_name}` at its threshold of {check.threshold:g}, "
            f"against {pluralize(len(audit.marks), 'marked answer')} in {audit.file}:"
        ),
        "\n".join(format_grid(counts, right=(3, 4))),
        _format_figures(confusion),
        *(_format_best(audit.best, check.threshold) if audit.best else ()),
        "\n".join(filter(None, ending)),
    ]
    return make_printable("\n\n".join(filter(None, paragraphs)))


def _format_marks(audit: Audit, marks: Sequence[JudgedMark], most: int | None, noun: str) -> Iterator[str]:
    for answer in marks[:most]:
        result, evidence = answer.result, answer.evidence
        place = f"{audit.file}:{answer.line}" if answer.line else f"{audit.file}, answer {answer.number}"
        verdict = "not judged" if result.score is None else f"judged {result.status} ({result.score:g})"
        heading = f"{place}{f' ({answer.id})' if answer.id else ''}: marked {answer.mark}, {verdict}"
        fields = {
            "input": evidence.input,
            "expected": evidence.expected,
            "answer": evidence.answer(0).text,
            "reason": result.reason or None,
        }
        limited = ((label, limit_text(text, most is None)) for label, text in fields.items())
        yield "\n".join([to_one_line(heading), *format_fields(limited)])
    if most and len(marks) > most:
        yield f"… and {len(marks) - most:,} more {noun}. --full shows all."


def _format_figures(confusion: Confusion) -> str:
    return "\n".join(
        f"  {label:<20}{_format_estimate(getattr(confusion, key))}" for key, label in _FIGURES.items()
    )


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "undefined"
    value, (low, high) = estimate
    return f"{value:z6.3f}  (95% interval {low:z.3f} to {high:z.3f})"


def _format_best(best: BestThreshold, present: float) -> list[str]:
    which = f"{best.threshold:g}" + (", the present one" if best.threshold == present else "")
    how = f"On answers held out from choosing it ({FOLDS}-fold cross-validation):"
    return [f"The threshold that agrees best is {which}. {how}", _format_figures(best.held_out)]


def build_audit_document(audit: Audit) -> dict[str, Any]:
    best = audit.best
    return {
        "format": 1,
        "outcome": audit.outcome,
        "check": audit.check.row_name,
        "threshold": audit.check.threshold,
        "min_kappa": audit.min_kappa,
        "marks_file": audit.file,
        "answers": len(audit.marks),
        "judged": len(audit.judged),
        "not_judged": len(audit.unjudged),
        **_convert_figures(audit.confusion),
        "best_threshold": best and best.threshold,
        "held_out": best and {"folds": FOLDS, **_convert_figures(best.held_out)},
        "disagreements": list(map(_convert_mark, audit.disagreements)),
        "errors": list(map(_convert_mark, audit.unjudged)),
        "spend": convert_stats(audit.spend),
        "causes": list(audit.causes),
        "notes": list(_list_notes(audit)),
        "redacted": audit.redacted,
    }


def _convert_figures(confusion: Confusion) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for key in _FIGURES:
        figures[key], figures[f"{key}_interval"] = getattr(confusion, key) or (None, None)
    return {**figures, "counts": asdict(confusion)}


def _convert_mark(answer: JudgedMark) -> dict[str, Any]:
    return {
        "number": answer.number,
        "line": answer.line,
        "id": answer.id,
        "mark": answer.mark,
        "verdict": answer.result.status,
        "score": answer.result.score,
        "reason": answer.result.reason or None,
        "input": answer.evidence.input,
        "expected": answer.evidence.expected,
        "output": answer.evidence.answer(0).text,
    }

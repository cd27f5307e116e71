"""What `digline audit` found, as terminal text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from digline.audit.agreement import (
    FEWEST_OF_A_LABEL,
    FOLDS,
    AgreementCounts,
    LabelledScore,
    find_best_threshold,
)
from digline.audit.labels import LabelledAnswer
from digline.core.errors import Problem
from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import pluralize
from digline.gate.spec import CheckSpec
from digline.report.failures import format_fields, limit_input, limit_text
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
_MOST_DISAGREEMENTS = 20
_MOST_UNJUDGED = 3


@dataclass
class Audit:
    """One check's verdicts, held against the labels of one file."""

    check: CheckSpec
    file: str
    answers: Sequence[LabelledAnswer]
    spend: CallStats
    notes: Sequence[Problem]
    min_kappa: float | None
    redact: bool

    def __post_init__(self) -> None:
        if self.redact:
            self.answers = list(map(_redact, self.answers))
        self.causes: dict[str, None] = {}
        self.unjudged = []
        self.judged = []
        verdicts = []
        scores = []
        for answer in self.answers:
            self.causes |= dict.fromkeys(answer.causes)
            if answer.result.status == "error":
                self.unjudged.append(answer)
                continue
            self.judged.append(answer)
            verdicts.append((answer.label == "pass", answer.result.status == "pass"))
            scores.append(LabelledScore(answer.label == "pass", answer.result.score or 0.0))
        self.disagreements = [answer for answer in self.judged if answer.result.status != answer.label]
        self.disagreements.sort(key=self._measure_distance, reverse=True)
        self.counts = AgreementCounts.count(verdicts)
        self.best = find_best_threshold(scores, self.check.threshold)
        self.outcome, self.conclusion = _conclude(self)

    def _measure_distance(self, answer: LabelledAnswer) -> float:
        return round(abs((answer.result.score or 0) - self.check.threshold), DECIMALS)


def _redact(answer: LabelledAnswer) -> LabelledAnswer:
    """Returns the answer without anything that is shown of its input, its text or a reason."""
    result = answer.result
    bare = CheckResult(result.status, result.score, errored=result.unjudged_samples, no_input=result.no_input)
    causes = (f"every call failed in the same way {WITHHELD}",) if answer.causes else ()
    return replace(answer, result=bare, evidence=Evidence(), causes=causes)


def _list_notes(audit: Audit) -> Iterator[str]:
    if not audit.counts.total:
        yield "No answer could be judged, so no figure is defined."
    elif not audit.counts.labelled_fail:
        yield _explain_missing_label(audit, "fail", "true-negative")
    elif not audit.counts.labelled_pass:
        yield _explain_missing_label(audit, "pass", "true-positive")
    elif not audit.best:
        yield f"A best threshold needs at least {FEWEST_OF_A_LABEL} judged answers of each mark."
    if blind := sum(answer.result.no_input for answer in audit.answers):
        yield f"The judge saw {pluralize(blind, 'answer')} with no input. Give `input`, or the variables."
    if partly := sum(answer.result.unjudged_samples > 0 for answer in audit.judged):
        yield f"On {pluralize(partly, 'answer')}, some of the judge's votes are missing, and the rest count."
    for note in audit.notes:
        yield (audit.redact and note.redacted) or note.message


def _explain_missing_label(audit: Audit, label: str, rate: str) -> str:
    undefined = f"so kappa and the {rate} rate are undefined"
    if any(answer.label == label for answer in audit.unjudged):
        return f"No answer that is marked `{label}` was judged, {undefined}."
    return f"No answer is marked `{label}`, {undefined}. Add some."


def _conclude(audit: Audit) -> tuple[RunOutcome, str | None]:
    """Returns the outcome, and the sentence that explains it."""
    kappa = audit.counts.kappa
    least = audit.min_kappa
    if audit.unjudged:
        count = f"{len(audit.unjudged):,} of {pluralize(len(audit.answers), 'answer')}"
        return "error", f"Error: {count} could not be judged. The figures leave them out."
    if least is None:
        return "passed", None
    if kappa is None:
        return "failed", f"Failed: kappa is undefined, so it does not meet --min-kappa {least:g}."
    if not at_least(kappa.value, least):
        return "failed", f"Failed: kappa is {kappa.value:.6g}, below --min-kappa {least:g}."
    passed = f"Passed: kappa is {kappa.value:.6g}, which meets --min-kappa {least:g}."
    if not at_least(kappa.interval[0], least):
        passed += " Its interval reaches below that: mark more answers."
    return "passed", passed


def format_audit(audit: Audit, *, full: bool) -> str:
    """Returns the answers to look at, and then the figures. Without `full`, long text is shortened."""
    return make_printable("\n\n".join(filter(None, _list_paragraphs(audit, full))))


def _list_paragraphs(audit: Audit, full: bool) -> Iterator[str]:
    for answers, most, what in (
        (audit.disagreements, _MOST_DISAGREEMENTS, "in disagreement"),
        (audit.unjudged, _MOST_UNJUDGED, "not judged"),
    ):
        for number, answer in enumerate(answers):
            if number == most and not full:
                yield f"… and {len(answers) - most:,} more {what}. --full shows all."
                break
            yield _format_answer(answer, audit.file, full=full)
    check = audit.check
    marks = f"{pluralize(len(audit.answers), 'marked answer')} in {audit.file}"
    yield to_one_line(f"`{check.row_name}` at its threshold of {check.threshold:g}, against {marks}:")
    yield _format_counts(audit.counts)
    yield _format_figures(audit.counts)
    held_out = f"answers held out from choosing it ({FOLDS}-fold cross-validation)"
    if audit.best and audit.best.threshold == check.threshold:
        yield f"No other threshold gains kappa on {held_out}."
    elif audit.best:
        yield f"The threshold with the best kappa is {audit.best.threshold:g}. On {held_out}:"
        yield _format_figures(audit.best.held_out)
    ending = [*(f"Cause: {cause}" for cause in audit.causes), *_list_notes(audit), audit.conclusion]
    if audit.spend.calls:
        ending.insert(0, format_stats(audit.spend, "judge call", "reply", "replies"))
    yield "\n".join(filter(None, ending))


def _format_answer(answer: LabelledAnswer, file: str, *, full: bool) -> str:
    result = answer.result
    place = f"{file}:{answer.line}" if answer.line else f"{file}, answer {answer.number}"
    if answer.id:
        place += f" ({answer.id})"
    verdict = "not judged"
    if result.score is not None:
        verdict = f"judged {result.status} ({result.score:g})"
    fields = [
        ("input", limit_input(answer.evidence, full)),
        ("expected", limit_text(answer.evidence.expected, full)),
        ("answer", limit_text(answer.evidence.answer(0).text, full)),
        ("reason", limit_text(result.reason or None, full)),
    ]
    return "\n".join([to_one_line(f"{place}: marked {answer.label}, {verdict}"), *format_fields(fields)])


def _format_counts(counts: AgreementCounts) -> str:
    grid = [  # Each empty column is an indent.
        ("", "", "", "judged pass", "judged fail"),
        ("", "marked pass", "", f"{counts.true_positive:,}", f"{counts.false_negative:,}"),
        ("", "marked fail", "", f"{counts.false_positive:,}", f"{counts.true_negative:,}"),
    ]
    return "\n".join(format_grid(grid, right=(3, 4)))


def _format_figures(counts: AgreementCounts) -> str:
    lines = []
    for key, title in _FIGURES.items():
        figure = "undefined"
        if estimate := getattr(counts, key):
            value, (low, high) = estimate
            figure = f"{value:z6.3f}  (95% interval {low:z.3f} to {high:z.3f})"
        lines.append(f"  {title:<20}{figure}")
    return "\n".join(lines)


def build_audit_document(audit: Audit) -> dict[str, Any]:
    best_threshold = held_out = None
    if audit.best:
        best_threshold = audit.best.threshold
        held_out = {"folds": FOLDS, **_convert_figures(audit.best.held_out)}
    return {
        "format": 1,
        "outcome": audit.outcome,
        "check": audit.check.row_name,
        "threshold": audit.check.threshold,
        "min_kappa": audit.min_kappa,
        "marks_file": audit.file,
        "answers": len(audit.answers),
        "judged": len(audit.judged),
        "not_judged": len(audit.unjudged),
        **_convert_figures(audit.counts),
        "best_threshold": best_threshold,
        "held_out": held_out,
        "disagreements": list(map(_convert_answer, audit.disagreements)),
        "errors": list(map(_convert_answer, audit.unjudged)),
        "spend": convert_stats(audit.spend),
        "causes": list(audit.causes),
        "notes": list(_list_notes(audit)),
        "redacted": audit.redact,
    }


def _convert_figures(counts: AgreementCounts) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for key in _FIGURES:
        value, interval = getattr(counts, key) or (None, None)
        figures[key] = value
        figures[f"{key}_interval"] = interval
    return {**figures, "counts": asdict(counts)}


def _convert_answer(answer: LabelledAnswer) -> dict[str, Any]:
    return {
        "number": answer.number,
        "line": answer.line,
        "id": answer.id,
        "mark": answer.label,
        "verdict": answer.result.status,
        "score": answer.result.score,
        "reason": answer.result.reason or None,
        "input": answer.evidence.input,
        "expected": answer.evidence.expected,
        "output": answer.evidence.answer(0).text,
    }

"""Tells the owner of a suite with one sample that its red rows may be noise, and which line to add.

One sample cannot show noise, so the rule goes by signs that a model was asked. A model's name, token usage
or a judge settles it. A cost, an HTTP endpoint, or scores that moved both ways only suggest it, and are
overruled when the other cases repeat the baseline's sentences word for word, as a sampled model seldom does.
"""

from collections.abc import Iterator, Sequence

from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.gate.spec import GateConfig
from digline.report.model import SuiteReport

_FEWEST_REPEATED_ANSWERS = 3
# A model does repeat a label, or a yes.
_FEWEST_WORDS = 8


def suggest_false_alarms(gate: Gate, report: SuiteReport) -> Iterator[str]:
    """Yields the summary's note on noise, if the run calls for one."""
    worse = [row for row in report.rows if _may_be_noise(row)]
    if gate.config.samples > 1 or gate.mode.promote or not worse:
        return
    if _asks_a_model(gate.config, report, worse):
        opening = "This may be noise: a model's replies vary"
    elif _may_ask_a_model(report) and not _repeats_its_answers(report, worse):
        opening = "This may be noise, if a model is behind the target: its replies vary"
    else:
        return
    is_toml = report.info.file.lower().endswith(".toml")
    line = '`false_alarms = "1/20"` under `[suite]`' if is_toml else '`false_alarms="1/20"` to `Suite(...)`'
    yield (
        f"{opening}, and each case was asked once. To tell noise from a regression, add {line}, "
        "and promote the suite again on a version that you trust."
    )


def _may_be_noise(row: Row) -> bool:
    """Personal data is red whatever `false_alarms` says."""
    is_pii = row.check is not None and row.check.pii
    return row.outcome == "failed" and row.change == "worse" and not (row.is_baseline or is_pii)


def _asks_a_model(config: GateConfig, report: SuiteReport, worse: Sequence[Row]) -> bool:
    judged = {check.key for check in config.checks if check.judge}
    has_judge = any(row.check.judge or row.check.over in judged for row in worse if row.check)
    named = report.config.get("model") or report.config.get("provider")
    return has_judge or bool(named or report.spend.target.tokens)


def _may_ask_a_model(report: SuiteReport) -> bool:
    return bool(report.spend.target.usd or report.info.named_endpoint or report.changes["better"])


def _repeats_its_answers(report: SuiteReport, worse: Sequence[Row]) -> bool:
    """Tells whether the cases that are no worse gave the very answers that the baseline keeps."""
    worse_cases = {row.case for row in worse}
    pairs = [
        (case.kept_answer, case.evidence.answer(0).text)
        for name, case in report.cases.items()
        if case.kept_answer is not None and name not in worse_cases
    ]
    sentences = sum(len(kept.split()) >= _FEWEST_WORDS for kept, _ in pairs)
    return sentences >= _FEWEST_REPEATED_ANSWERS and all(kept == now for kept, now in pairs)

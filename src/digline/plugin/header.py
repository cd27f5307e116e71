"""What a suite is about to do, said before the first call."""

from collections.abc import Iterator

from digline.core.wording import counted
from digline.plugin.options import Settings
from digline.plugin.record import Record
from digline.report.wording import one_line


def header_lines(record: Record, settings: Settings) -> Iterator[str]:
    heading = record.plan.outline.heading
    yield f"digline: {one_line(record.plan.path)} ({heading.environment}): {_planned(record, settings)}"
    if record.gate.reference.borrowed:
        yield (
            f"  `{heading.environment}` has no baseline, "
            f"so it is compared with `{heading.declared_environment}`'s."
        )
    if record.reuse.note:
        yield f"  {record.reuse.note}"


def _planned(record: Record, settings: Settings) -> str:
    if record.gate.blocked:
        return "no call will be made; its rows say why"
    cases = counted(len(record.plan.needs), "case")
    least, most, judged = (sum(each) for each in zip((0, 0, 0), *_calls(record), strict=True))
    calls = "no call" if settings.replay else counted(least, "call")
    again = f" (up to {most:,} where rows look worse)" if most > least and not settings.replay else ""
    at_most = "at most " if settings.replay or settings.resume else ""
    judges = f" and {at_most}{counted(judged, 'judge call')}" if judged else ""
    return f"{cases}, {calls}{again}{judges} planned, {record.plan.width} in flight"


def _calls(record: Record) -> Iterator[tuple[int, int, int]]:
    """For each case: the least and most calls to the target, and the least to judges."""
    gate = record.gate
    for case_id, keys in record.plan.needs.items():
        case = gate.rules.cases[case_id]
        draws = [
            (rule, *gate.planned(case_id, rule.key))
            for rule in gate.rules.checks_of(case_id)
            if rule.key in keys
        ]
        stored = len(record.reuse.cases[case_id].answers) if case_id in record.reuse.cases else 0
        per_sample = 0 if case.band else record.plan.turns.get(case_id, 1)
        yield (
            max(0, max(least for _, least, _ in draws) - stored) * per_sample,
            max(0, max(most for _, _, most in draws) - stored) * per_sample,
            sum(least * rule.repeats for rule, least, _ in draws if rule.judge),
        )

"""The HTML report: one file that loads nothing.

The outcome, the lists and the plots are plain HTML. A script draws the grid and each row's evidence on
demand, so that the page stays light however many rows there are.
"""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from digline.compare import text as table_text
from digline.core.data import to_json
from digline.core.verdict import at_least
from digline.core.wording import format_dollars, format_milliseconds, pluralize, shorten
from digline.gate.rows import Row, format_score
from digline.report import next_step, text
from digline.report.breakdowns import NO_CLASS, build_heat_map, find_class_tables, measure_fields
from digline.report.charts import build_cost_plots, build_matrices, build_plots
from digline.report.diff import find_wrong_arguments, prompt_diff, word_diff
from digline.report.model import ReportedCase
from digline.report.next_step import is_in_ci, label_answer
from digline.report.side_by_side import SideBySideView, gather_answers
from digline.report.text import get_status, get_threshold, make_printable, split_at_quotes
from digline.report.view import ReportView, RowView, describe_step, draw_branches
from digline.run.case import RUN
from digline.run.results import AnswerView, CheckResult, ToolCallView, Trace

Json = dict[str, Any]

_STYLES = ("page.css", "rows.css", "figures.css", "classes.css", "side_by_side.css", "accept.css")
_SCRIPTS = ("dom.js", "links.js", "evidence.js", "search.js", "accept.js", "grid.js", "main.js")
_MISSING_LABELS = {
    "relevant": "Relevant, and not retrieved",
    "required": "Required, and not chosen",
    "offered": "Chosen, and not on offer",
}
_INPUT_START = 140
_WORST_ROWS = 12
_LEAST_ERRORS = 3


def render_html(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> str:
    suites = [_build_suite(report) for report in text.sort_suites(reports)]
    return render_page(
        "report.html", _STYLES, _SCRIPTS, reports=reports, suites=suites, side_by_side=side_by_side
    )


def render_page(name: str, styles: Sequence[str], scripts: Sequence[str], **values: Any) -> str:
    style, script = _read_templates(styles), _read_templates(scripts)
    template = _build_environment().get_template(name)
    return template.render(
        **values,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_hash_for_policy(style)}; "
        f"script-src {_hash_for_policy(script)}; "
        "base-uri 'none'; form-action 'none'",
    )


def _build_suite(report: ReportView) -> dict[str, Any]:
    rows = text.sort_rows(report.rows)
    scored = [(place, row) for place, row in enumerate(rows) if not row.is_baseline]
    choices = next_step.list_choices(report)
    return {
        "report": report,
        "choices": choices,
        "steps": next_step.next_step(report, report.rows, is_in_ci()),
        "red_count": sum(row.is_red for _, row in scored),
        "worst": _choose_worst(scored),
        "run_wide": [(place, row) for place, row in scored if row.is_run_wide],
        "changed_answers": _place_changed_answers(report, rows),
        "baseline_row": next((row for row in rows if row.is_baseline), None),
        "statuses": Counter(get_status(row) for row in rows if not row.is_run_wide),
        "case_count": len({row.case for row in rows} - {RUN}),
        "matrices": build_matrices(report),
        "class_tables": find_class_tables(report),
        "fields": measure_fields(report.rows),
        "plots": build_plots(report.rows),
        "data": Markup(_build_script_data(report, rows, choices)),
    }


def _choose_worst(scored: Sequence[tuple[int, Row]]) -> list[tuple[int, Row]]:
    """Errors come first but leave room for failures, since one failed call is an error in every check."""
    errors = [(place, row) for place, row in scored if row.outcome == "error"]
    failures = [(place, row) for place, row in scored if row.outcome == "failed"]
    return (errors[: max(_LEAST_ERRORS, _WORST_ROWS - len(failures))] + failures)[:_WORST_ROWS]


def _place_changed_answers(report: ReportView, rows: Sequence[Row]) -> list[tuple[int, Row]]:
    """Returns one row of each such case, whose evidence holds the two answers."""
    first = {row.case: (place, row) for place, row in reversed(list(enumerate(rows)))}
    return [first[case] for case in report.changed_answers]


def _read_templates(names: Sequence[str]) -> str:
    folder = files(__package__) / "templates"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _hash_for_policy(source: str) -> str:
    """Lets exactly this text run, so that markup which slipped in could do nothing."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _mark_up_quotes(sentence: str) -> Markup:
    pieces = enumerate(split_at_quotes(make_printable(sentence)))
    code = Markup("<code>%s</code>")
    return Markup().join(code % piece if at % 2 else escape(piece) for at, piece in pieces)


def _finalize(value: object) -> object:
    return make_printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _build_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        text=text, format_dollars=format_dollars, pluralize=pluralize, prompt_diff=prompt_diff
    )
    environment.globals.update(build_heat_map=build_heat_map, shorten=shorten, NO_CLASS=NO_CLASS)
    environment.globals.update(
        table_text=table_text, build_cost_plots=build_cost_plots, gather_answers=gather_answers
    )
    environment.globals.update(
        format_input_start=_format_input_start,
        describe_place=next_step.describe_place,
        label_answer=label_answer,
    )
    environment.filters.update(prose=_mark_up_quotes, number="{:,}".format)
    return environment


def _build_script_data(report: ReportView, rows: Sequence[Row], choices: dict[str, str]) -> str:
    """Returns JSON that is safe inside a `<script>` element. The page names a row by its place in `rows`."""
    data = {
        "words": text.STATUS_WORDS,
        "checks": list(dict.fromkeys(row.name for row in report.rows if not row.is_run_wide)),
        "rows": [_convert_row(report.view_row(row), report, choices.get(row.label)) for row in rows],
        "cases": [_convert_case(name, case) for name, case in report.cases_with_text.items()],
        "redacted": report.redacted,
        "command": next_step.describe_command(report, choices),
    }
    return to_json(_drop_nulls(data), compact=True).replace("<", "\\u003c")


def _drop_nulls(value: Any) -> Any:
    """Leaves out every null, and makes every text printable."""
    if isinstance(value, str):
        return make_printable(value)
    if isinstance(value, Mapping):
        return {key: _drop_nulls(each) for key, each in value.items() if each is not None}
    return [_drop_nulls(each) for each in value] if isinstance(value, list | tuple) else value


def _convert_row(view: RowView, report: ReportView, choice: str | None) -> Json:
    row = view.row
    # A budget's score means little to a reader, so its cell gives the measurement.
    before, score = _format_measurements(row) if row.now and row.now.measured else text.format_scores(row)
    now = row.now or CheckResult("error")
    wrong = [find_wrong_arguments(now, answer) for answer in view.case.evidence.answers]
    live = next_step.suggest_live_promotion(report, row)
    return {
        "case": None if row.is_run_wide else row.case,
        "check": row.name,
        "status": get_status(row),
        "choice": choice,
        "live": live and live._asdict(),
        "before": before,
        "score": score,
        "why": split_at_quotes(row.why) if row.why else None,
        "details": [split_at_quotes(detail) for detail in row.details] or None,
        "reason": view.reason,
        "figures": list(_list_numbers(row)),
        "votes": _convert_samples(row, now.samples),
        "baselineVotes": _convert_samples(row, row.before.samples if row.before else ()),
        "errored": now.errored if now.samples and now.errored else None,
        "shown": now.shown_sample or None,
        "expectedCalls": _convert_calls(view.expected_calls),
        "wrongArguments": [found and found._asdict() for found in wrong] if any(wrong) else None,
        "missing": now.missing and {"label": _MISSING_LABELS[now.missing.kind], "ids": now.missing.ids},
        "movers": [(moved.case, moved.before, moved.now) for moved in row.moved_cases] or None,
        "metadata": [(key, _as_text(value)) for key, value in now.metadata.items()] or None,
    }


def _list_numbers(row: Row) -> Iterator[tuple[str, str]]:
    before, score = text.get_scores(row)
    numbers = {"Score": score, "Baseline": before}
    if row.check:
        numbers |= {"Threshold": get_threshold(row), "Tolerance": row.tolerance}
    yield from ((name, format_score(number)) for name, number in numbers.items() if number is not None)
    if row.interval:
        yield "Likely change", f"{row.interval[0]:+.2f} to {row.interval[1]:+.2f}"
    if row.check and row.check.cap is not None:
        then, today = _format_measurements(row)
        amounts = {"Measured": today, "Measured before": then, "Cap": _format_measurement(row, row.check.cap)}
        yield from ((name, amount) for name, amount in amounts.items() if amount)


def _format_measurements(row: Row) -> list[str | None]:
    """A budget's worst sample, in the baseline and today."""
    worst = (max(side.measured) if side and side.measured else None for side in (row.before, row.now))
    return [None if amount is None else _format_measurement(row, amount) for amount in worst]


def _format_measurement(row: Row, amount: float) -> str:
    if row.check and row.check.measure == "cost_usd":
        return format_dollars(amount)
    return format_milliseconds(amount)


def _convert_samples(row: Row, samples: Sequence[float]) -> list[tuple[str, bool]] | None:
    """Each sample, and whether it reached the threshold."""
    threshold = get_threshold(row) or 0
    return [(format_score(sample), at_least(sample, threshold)) for sample in samples] or None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value, fallback=repr)


def _format_input_start(case: ReportedCase | None) -> str | None:
    if case is None:
        return None
    evidence = case.evidence
    # A conversation has no input of its own: its turns are in the transcript.
    first_turn = re.search(r"^user: (.*)", evidence.answer(0).text or "", re.MULTILINE)
    asked = evidence.input or (first_turn and first_turn[1])
    return shorten(" ".join(asked.split()), _INPUT_START) if asked else None


def _convert_case(name: str, case: ReportedCase) -> Json:
    evidence, kept = case.evidence, case.kept_answer
    return {
        "id": name,
        "input": evidence.input,
        "start": _format_input_start(case),
        "expected": evidence.expected,
        "kept": kept,
        "answers": [_convert_answer(answer, kept) for answer in evidence.answers],
        "captured": list(evidence.captured.items()) or None,
    }


def _convert_answer(answer: AnswerView, kept: str | None) -> Json:
    now, passages = answer.text, answer.passages
    return {
        "text": now,
        "diff": word_diff(kept, now) if kept is not None and now is not None and kept != now else None,
        "finish": answer.finish,
        "calls": _convert_calls(answer.tool_calls),
        "passages": None if passages is None else [{"id": each.id, "text": each.text} for each in passages],
        "trace": answer.trace and _convert_trace(answer.trace),
    }


def _convert_trace(trace: Trace) -> Json:
    steps = [
        {
            "branch": branch,
            "kind": step.kind,
            "name": step.name or None,
            "facts": describe_step(step),
            "arguments": step.arguments,
            "result": step.result,
        }
        for branch, step in zip(draw_branches(trace.steps), trace.steps, strict=True)
    ]
    return {"steps": steps, "gaps": [split_at_quotes(gap) for gap in trace.gaps]}


def _convert_calls(calls: Sequence[ToolCallView] | None) -> list[Json] | None:
    if calls is None:
        return None
    return [{"tool": c.tool, "arguments": c.arguments, "status": c.status, "result": c.result} for c in calls]

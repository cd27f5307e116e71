"""The HTML report: one file that loads nothing.

The outcome, the lists and the plots are plain HTML. A script draws the grid and each row's evidence on
demand, so that the page stays light however many rows there are.
"""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct, structs

from digline.compare import text as table_text
from digline.core.data import to_json
from digline.core.verdict import at_least
from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.rows import Row, format_amount, format_score
from digline.gate.stats import Scored
from digline.report import next_step, text
from digline.report.breakdowns import (
    NO_CLASS,
    HeatMap,
    describe_left_out,
    find_class_tables,
    measure_fields,
)
from digline.report.charts import build_matrices, build_plots
from digline.report.cost_plots import build_cost_plots
from digline.report.diff import find_wrong_arguments, prompt_diff, word_diff
from digline.report.json import Json, pick
from digline.report.model import NO_CASE, NO_RESULT, ReportedCase
from digline.report.side_by_side import SideBySideView, gather_answers
from digline.report.text import get_status, get_threshold, make_printable, split_at_quotes
from digline.report.thumbnails import make_thumbnails
from digline.report.ticks import convert_previews
from digline.report.view import (
    ReportView,
    RowView,
    describe_step,
    draw_branches,
    find_cut,
    find_missing_calls,
    label_missing,
    preview_input,
)
from digline.run.results import AnswerView, Trace

PlacedRow = tuple[int, Row]
"""A row with its place among the suite's sorted rows, by which the page's script finds it."""

_STYLES = ("page.css", "rows.css", "figures.css", "classes.css", "side_by_side.css", "accept.css")
_SCRIPTS = ("dom.js", "links.js", "evidence.js", "search.js", "accept.js", "grid.js", "main.js")
_INPUT_START = 140
_WORST_ROWS = 12
_LEAST_ERRORS = 3


def render_html(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> str:
    suites = list(map(_build_suite, text.sort_suites(reports)))
    return render_page(
        "report.html", _STYLES, _SCRIPTS, reports=reports, suites=suites, side_by_side=side_by_side
    )


def render_page(name: str, styles: Sequence[str], scripts: Sequence[str], **values: Any) -> str:
    """Renders a template with its styles and scripts inlined, under a policy that lets nothing else load."""
    style, script = _read_templates(styles), _read_templates(scripts)
    policy = (
        f"default-src 'none'; style-src {_hash_for_policy(style)}; script-src {_hash_for_policy(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = _build_environment().get_template(name)
    return template.render(**values, style=Markup(style), script=Markup(script), policy=policy)


def _build_suite(report: ReportView) -> dict[str, Any]:
    """Returns what `suite.html` shows of one suite."""
    rows = text.sort_rows(report.rows)
    placed = [(place, row) for place, row in enumerate(rows) if not row.is_baseline]
    by_outcome: defaultdict[str, list[PlacedRow]] = defaultdict(list)
    first_of_case: dict[str, PlacedRow] = {}
    statuses: Counter[str] = Counter()
    for place, row in placed:
        by_outcome[row.outcome].append((place, row))
        if not row.is_run_wide:
            first_of_case.setdefault(row.case, (place, row))
            statuses[get_status(row)] += 1
    errors, failures = by_outcome["error"], by_outcome["failed"]
    # Errors come first but leave room for failures, since one failed call is an error in every check.
    worst = errors[: max(_LEAST_ERRORS, _WORST_ROWS - len(failures))] + failures
    choices = next_step.list_choices(report)
    return {
        "report": report,
        "choices": choices,
        "steps": next_step.next_step(report, report.rows, next_step.is_in_ci()),
        "red_count": len(errors) + len(failures),
        "worst": worst[:_WORST_ROWS],
        "run_wide": [(place, row) for place, row in placed if row.is_run_wide],
        # Any row of a case has both its answers in its evidence.
        "changed_answers": [first_of_case[case] for case in report.changed_answers],
        "baseline_row": next((row for row in rows if row.is_baseline), None),
        "statuses": statuses,
        "case_count": len(first_of_case),
        "matrices": build_matrices(report),
        "class_tables": find_class_tables(report),
        "fields": measure_fields(report.rows),
        "plots": build_plots(report.rows),
        "data": Markup(_build_script_data(report, rows, choices)),
    }


def _read_templates(names: Sequence[str]) -> str:
    folder = files(__package__) / "templates"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _hash_for_policy(source: str) -> str:
    """Returns the hash that lets exactly this text run, so that markup which slipped in could do nothing."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _mark_up_quotes(sentence: str) -> Markup:
    """Sets the names in backticks as code, and escapes all the text."""
    pieces = split_at_quotes(make_printable(sentence))
    pieces[1::2] = [Markup("<code>%s</code>") % name for name in pieces[1::2]]
    return Markup().join(pieces)


def _finalize(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return make_printable(value)
    return value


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
        NO_CLASS=NO_CLASS,
        build_cost_plots=build_cost_plots,
        HeatMap=HeatMap,
        describe_left_out=describe_left_out,
        describe_place=next_step.describe_place,
        format_dollars=format_dollars,
        format_input_start=_format_input_start,
        gather_answers=gather_answers,
        label_answer=next_step.label_answer,
        pluralize=pluralize,
        prompt_diff=prompt_diff,
        shorten=shorten,
        table_text=table_text,
        text=text,
    )
    environment.filters.update(prose=_mark_up_quotes, number="{:,}".format)
    return environment


def _build_script_data(report: ReportView, rows: Sequence[Row], choices: dict[str, str]) -> str:
    """Returns JSON that is safe inside a `<script>` element. The page names a row by its place in `rows`."""
    checks = [row.name for row in report.rows if not row.is_run_wide]
    data = {
        "thumbnails": make_thumbnails(report.cases.get(row.case, NO_CASE) for row in rows) or None,
        "words": text.STATUS_WORDS,
        "checks": list(dict.fromkeys(checks)),
        "rows": [_convert_row(report.view_row(row), choices.get(row.label)) for row in rows],
        "cases": [_convert_case(name, case) for name, case in report.cases_with_text.items()],
        "redacted": report.redacted,
        "command": next_step.describe_command(report, choices),
        "plan": report.previews and convert_previews(report.previews, choices),
    }
    return to_json(_drop_nulls(data), compact=True).replace("<", "\\u003c")


def _drop_nulls(value: Any) -> Any:
    """Returns plain data, with every null left out and every text printable."""
    if isinstance(value, str):
        return make_printable(value)
    if isinstance(value, Struct):
        value = structs.asdict(value)
    if isinstance(value, Mapping):
        return {key: _drop_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_drop_nulls, value))
    return value


def _convert_row(view: RowView, choice: str | None) -> Json:
    row = view.row
    now = row.now or NO_RESULT
    before, score = text.format_scores(row)
    wrong_arguments, missing_calls = {}, {}  # By sample.
    for place, answer in enumerate(view.case.evidence.answers):
        if wrong := find_wrong_arguments(now, answer):
            wrong_arguments[place] = wrong._asdict()
        if places := find_missing_calls(view.expected_calls or (), answer.tool_calls or ()):
            missing_calls[place] = places
    missing = None
    if now.missing:
        ids = now.missing.by_sample or [()] * now.shown_sample + [now.missing.ids]
        missing = {"label": label_missing(now.missing), "ids": ids, "cut": find_cut(now)}
    expected = None  # The script then shows the case's.
    if view.expected != view.case.evidence.expected:
        expected = view.expected is not None and view.expected
    metadata = []
    for key, value in now.metadata.items():
        if not isinstance(value, str):
            value = to_json(value, fallback=repr)
        metadata.append((key, value))
    return {
        "case": None if row.is_run_wide else row.case,
        "check": row.name,
        "status": get_status(row),
        "choice": choice,
        "before": before,
        "score": score,
        "why": split_at_quotes(row.why) if row.why else None,
        "details": list(map(split_at_quotes, row.details)) or None,
        "reason": view.reason,
        "searchFrom": _find_quoted_reason(view),
        "expected": expected,
        "figures": [(name, number) for name, number in _list_numbers(row) if number],
        "votes": _convert_samples(row, now),
        "baselineVotes": row.before and _convert_samples(row, row.before),
        "errored": now.errored if now.samples and now.errored else None,
        "shown": now.shown_sample or None,
        "expectedCalls": view.expected_calls,
        "measuredOn": _convert_own_answer(view),
        "wrongArguments": wrong_arguments or None,
        "missingCalls": missing_calls or None,
        "missing": missing,
        "movers": [(moved.case, moved.before, moved.now) for moved in row.moved_cases] or None,
        "metadata": metadata or None,
    }


def _find_quoted_reason(view: RowView) -> int | None:
    """Returns where a judge's words, or those of the user's code, start in the reason. None if it is ours."""
    check, now = view.row.check, view.row.now
    if not (view.reason and check and now) or now.status == "error":
        return None
    if not (check.kind == "judged" or check.judge or check.code):
        return None
    # The count of the samples stands before the reason of the lowest.
    return view.reason.find(": ") + 1 if "agreement" in now.metadata else 0


def _list_numbers(row: Row) -> Iterator[tuple[str, str | None]]:
    before, now = text.format_sides(row)
    if row.budget:
        yield "Measured", now
        yield "Measured before", before
        if row.check and row.check.cap is not None:
            yield "Cap", format_amount(row.check, row.check.cap)
        return
    yield "Score", now
    yield "Baseline", before
    if (threshold := get_threshold(row)) is not None:
        yield "Threshold", format_score(threshold)
    if row.check:
        yield "Tolerance", format_score(row.tolerance)
    if row.interval and row.interval[0] != row.interval[1]:  # No width would read as certainty.
        yield "Likely change", f"{row.interval[0]:+.2f} to {row.interval[1]:+.2f}"


def _convert_samples(row: Row, scored: Scored) -> list[tuple[str, bool]] | None:
    """Returns each sample, and whether it reached the threshold."""
    threshold = get_threshold(row) or 0
    texts = list(map(format_score, scored.samples))
    if row.budget and len(scored.measured) == len(texts):
        texts = [format_amount(row.budget, amount) for amount in scored.measured]
    passes = [at_least(sample, threshold) for sample in scored.samples]
    return list(zip(texts, passes, strict=True)) or None


def _format_input_start(case: ReportedCase | None) -> str | None:
    return preview_input((case or NO_CASE).evidence, _INPUT_START)


def _convert_case(name: str, case: ReportedCase) -> Json:
    evidence, kept = case.evidence, case.kept_answer
    return {
        "id": name,
        "input": evidence.input,
        "start": _format_input_start(case),
        "images": list(evidence.images.items()) or None,
        "expected": evidence.expected,
        "kept": kept,
        "answers": [_convert_answer(answer, kept) for answer in evidence.answers],
        "captured": list(evidence.captured.items()) or None,
    }


def _convert_own_answer(view: RowView) -> Json | None:
    """Returns the answer of a row's entry, and each sample's diff with it, unless those are the case's."""
    kept = view.kept_answer
    if kept == view.case.kept_answer:
        return None
    return {"kept": kept, "diffs": [_diff_answer(answer, kept) for answer in view.case.evidence.answers]}


def _diff_answer(answer: AnswerView, kept: str | None) -> object:
    if kept is None or answer.text is None or kept == answer.text:
        return None
    return word_diff(kept, answer.text)


def _convert_answer(answer: AnswerView, kept: str | None) -> Json:
    return {
        "text": answer.text,
        "diff": _diff_answer(answer, kept),
        "state": answer.state,
        "finish": answer.finish,
        "calls": answer.tool_calls,
        "passages": answer.passages,
        "trace": answer.trace and _convert_trace(answer.trace),
    }


def _convert_trace(trace: Trace) -> Json:
    steps = []
    for branch, step in zip(draw_branches(trace.steps), trace.steps, strict=True):
        drawn = {"branch": branch, "kind": step.kind, "name": step.name or None, "facts": describe_step(step)}
        steps.append({**drawn, **pick(step, "arguments", "result")})
    return {"steps": steps, "gaps": list(map(split_at_quotes, trace.gaps))}

"""Turns a `SuiteReport` into terminal text, Markdown, JSON or HTML. `render` gives a report file's text."""

from collections.abc import Sequence

from digline._util.hidden_ids import hide_ids
from digline.core.data import to_json
from digline.core.wording import join_names
from digline.report.model import SuiteReport
from digline.report.side_by_side import SideBySide

SUFFIXES = (".html", ".md", ".json")


def render(
    reports: Sequence[SuiteReport], suffix: str, *, redact: bool, side_by_side: Sequence[SideBySide] = ()
) -> str:
    """Returns one document for all the suites of a run. It always encodes as UTF-8."""
    # Imported here, since every run imports this package and few write a report.
    from digline.report import json, markdown, redaction
    from digline.report.ticks import add_previews

    suffix = suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"no report format has the suffix `{suffix}`. Choose from {join_names(SUFFIXES)}.")
    if suffix == ".html":
        reports = list(map(add_previews, reports))
    visibility = redaction.Visibility(redact=redact, tool_arguments=suffix == ".html")
    visible = [redaction.redact(report, visibility) for report in reports]
    tables = [redaction.redact_side_by_side(table, visibility) for table in side_by_side]
    if suffix == ".json":
        document = json.build_document(visible, tables)
        return hide_ids(to_json(document, ascii=True, strict=True, indent=2)) + "\n"
    if suffix == ".md":
        return hide_ids(markdown.render_markdown(visible, tables))
    from digline.report.html import render_html  # Jinja2 is slow to import.

    return hide_ids(render_html(visible, tables))


def render_unfinished(suffix: str) -> str:
    """Returns what a report file says until its run has ended."""
    from digline.report import json

    words = "Error: this run is unfinished. It is still going, or it died."
    if suffix.lower() == ".json":
        document = {**json.build_document([]), "verdict": "error", "unfinished": True}
        return to_json(document, indent=2) + "\n"
    if suffix.lower() == ".md":
        return f"## {words}\n"
    return f'<!doctype html>\n<html lang="en">\n<title>{words}</title>\n<h1>{words}</h1>\n</html>\n'

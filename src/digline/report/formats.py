"""One document for all the suites of a run, in the format that a file's suffix names."""

import json
from collections.abc import Sequence

from digline.core.wording import listed
from digline.gate.comparison import Comparison
from digline.report import json_report, markdown_report
from digline.report.disclose import Audience, disclosed

SUFFIXES = (".html", ".md", ".json")


def render(comparisons: Sequence[Comparison], suffix: str, *, redact: bool) -> str:
    """The report's text, which always encodes as UTF-8."""
    suffix = suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"no report format has the suffix `{suffix}`. Choose from {listed(SUFFIXES)}.")
    audience = Audience(redact=redact, tool_arguments=suffix == ".html")
    shown = [disclosed(comparison, audience) for comparison in comparisons]
    if suffix == ".json":
        # Escaped to ASCII, the only way in which JSON can carry a lone surrogate.
        return json.dumps(json_report.document(shown), indent=2, allow_nan=False) + "\n"
    if suffix == ".md":
        return markdown_report.document(shown)
    from digline.report import html_report  # Jinja2 is slow to import.

    return html_report.document(shown)

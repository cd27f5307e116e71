"""The HTML report: one file that loads nothing.

The verdict, the lists and the plots are plain HTML. A script draws the grid and each row's evidence on
demand, so that the page stays light however many rows there are.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from digline.core.wording import counted
from digline.gate.comparison import Comparison
from digline.report import overview, wording
from digline.report.confusion import matrices
from digline.report.html_data import script_data
from digline.report.plots import plots
from digline.report.quoting import split_at_quotes
from digline.report.word_diff import prompt_diff

_STYLES = ("page.css", "rows.css", "figures.css")
_SCRIPTS = ("dom.js", "evidence.js", "grid.js", "main.js")


def document(comparisons: Sequence[Comparison]) -> str:
    """From comparisons that have been through `disclosed`."""
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    template = _environment().get_template("report.html")
    return template.render(
        comparisons=comparisons,
        suites=[_suite(comparison) for comparison in overview.suites_worst_first(comparisons)],
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
    )


def _suite(comparison: Comparison) -> dict[str, Any]:
    rows = overview.rows_worst_first(comparison.rows)
    scored = [(place, row) for place, row in enumerate(rows) if not overview.is_baseline_row(row)]
    return {
        "comparison": comparison,
        "red": [(place, row) for place, row in scored if row.is_red],
        "run_wide": [(place, row) for place, row in scored if row.case is None],
        "baseline_row": next(filter(overview.is_baseline_row, rows), None),
        "standings": Counter(overview.standing(row) for row in rows if row.case is not None),
        "case_count": len({row.case for row in rows} - {None}),
        "matrices": matrices(comparison),
        "plots": plots(comparison.rows),
        "data": Markup(script_data(comparison, rows)),
    }


def _joined(names: Sequence[str]) -> str:
    folder = files(__package__) / "templates"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    """Lets exactly this text run, so that markup which slipped in could do nothing."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _prose(sentence: str) -> Markup:
    pieces = enumerate(split_at_quotes(wording.printable(sentence)))
    return Markup().join(
        Markup("<code>%s</code>") % piece if at % 2 else escape(piece) for at, piece in pieces
    )


def _printable(value: object) -> object:
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(overview=overview, wording=wording, counted=counted, prompt_diff=prompt_diff)
    environment.filters.update(prose=_prose, number="{:,}".format)
    return environment

"""The `digline` command: its verbs and options, and its exit status.

Each verb is a function that takes the parsed arguments and returns the exit status. It reports a mistake by
raising `Refusal`, which `main` prints.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from digline._util.hidden_ids import is_hiding, set_hiding
from digline.cli.add import add_case_verb, declare_add_options
from digline.cli.audit import audit_verb, declare_audit_options
from digline.cli.history import history_verb
from digline.cli.importing import import_verb
from digline.cli.options import Parser, make_output_type
from digline.cli.promote import promote_verb
from digline.cli.resolve import resolve_verb
from digline.cli.review import review_verb
from digline.cli.runs import (
    compare_verb,
    diff_verb,
    explain_verb,
    list_verb,
    report_verb,
    view_verb,
)
from digline.cli.suite import init_verb, run_verb, schema_verb
from digline.core.errors import Refusal
from digline.report import SUFFIXES
from digline.report.text import make_printable
from digline.run.masking import MASKER

__all__ = ["main"]

REFUSED = 64
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_RUN_HELP = "a run's key, latest, a run file, or a folder of --digline-save-run"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
        status: int = arguments.verb(arguments)
        sys.stdout.flush()
    except Refusal as refusal:
        message = refusal.redacted if is_hiding() else str(refusal)
        print(f"digline: {make_printable(MASKER.text(message))}", file=sys.stderr)
        return REFUSED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        set_hiding(False)
    return status


def _parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    split = len(words)
    if "--" in words and words[0] == "run":
        split = words.index("--")
    return _build_parser().parse_args(words[:split], argparse.Namespace(pytest_arguments=words[split + 1 :]))


def _build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="digline", description="Run, compare and promote digline suites.", allow_abbrev=False
    )
    verbs = parser.add_subparsers(metavar="VERB", required=True)

    def add_verb(name: str, act: Callable[[argparse.Namespace], int], text: str) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        verb.set_defaults(verb=act)
        return verb

    run_help = "run a suite through pytest and print the run's key; pytest's options follow --"
    compare_help = "compare a run with the baseline: exit 0, 1 (worse) or 2 (not judged)"
    run = add_verb("run", run_verb, run_help)
    compare = add_verb("compare", compare_verb, compare_help)
    explain = add_verb("explain", explain_verb, "say what a run found")
    diff = add_verb("diff", diff_verb, "set two or more runs side by side, of any environments")
    review = add_verb("review", review_verb, "go through a run's changes, and accept those that you mean")
    promote = add_verb("promote", promote_verb, "make a run the baseline, or accept some of its rows")
    resolve = add_verb("resolve", resolve_verb, "merge the baselines and snapshots that git left in conflict")
    listing = add_verb("list", list_verb, "show the stored runs and the baseline's key")
    report = add_verb("report", report_verb, "write a run's report")
    view = add_verb("view", view_verb, "open a run's HTML report in the browser")
    audit = add_verb("audit", audit_verb, "measure a judged check against answers marked pass or fail")
    history = add_verb("history", history_verb, "show the baseline's scores and cost at each git commit")
    add = add_verb("add", add_case_verb, "add cases from a log, or freeze a simulated user's conversation")
    schema = add_verb("schema", schema_verb, "print the JSON Schema of suite.toml or of a cases file")
    init = add_verb("init", init_verb, "write a small suite to start from")
    importing = add_verb("import", import_verb, "write a suite from a promptfoo configuration, beside it")

    for verb in (run, compare, explain, diff, review, promote, listing, report, view, history, audit, add):
        verb.add_argument(
            "--suite", type=Path, help="the suite file (default: the one in this folder or in evals/)"
        )
        verb.add_argument("--env", default=os.environ.get("DIGLINE_ENV") or None, help="the environment")
        verb.add_argument(
            "--redact",
            action=argparse.BooleanOptionalAction,
            help="show no inputs, answers or reasons (default: as pytest's configuration says)",
        )
    for verb in (run, compare, explain, diff, promote, listing, history, audit):
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
    for verb in (compare, explain, diff, review, audit):
        verb.add_argument("--full", action="store_true", help="shorten nothing, and show tool arguments")
    for verb in (compare, explain, review, report, view):
        verb.add_argument("--run", default="latest", metavar="RUN", help=f"{_RUN_HELP} (default: latest)")
    for verb in (compare, explain, report, view):
        verb.add_argument(
            "--strict",
            action=argparse.BooleanOptionalAction,
            help="the baseline must exist and be complete (default: as pytest would, so on in CI)",
        )

    diff.add_argument("first", metavar="A", help="a run's key, latest, or an environment for its newest run")
    diff.add_argument("others", metavar="B", nargs="+", help="the runs to hold against it, named likewise")
    output = make_output_type(*SUFFIXES)
    diff.add_argument("-o", "--output", type=output, action="append", default=[], help="also write a report")
    report.add_argument("-o", "--output", type=output, help=".html, .md or .json (default: beside the runs)")
    promote.add_argument("--run", required=True, metavar="RUN", help=_RUN_HELP)
    promote.add_argument(
        "--replacing", metavar="KEY", help="the present baseline's key, or none; optional with --row"
    )
    for verb in (promote, review):
        _add_filter(verb, "--row", "CASE::CHECK", "only this row")
        _add_filter(verb, "--group", "NAME", "only the rows of this group")
        _add_filter(verb, "--tag", "NAME", "only the rows of cases with this tag")
        _add_filter(verb, "--check", "NAME", "only the rows of this check")
    _add_filter(promote, "--rows-from", "FILE", "such rows, one a line; - is stdin")
    view.set_defaults(output=None)
    declare_add_options(add, _RUN_HELP)
    declare_audit_options(audit)
    history.add_argument("-o", "--output", type=make_output_type(".html"), help="also write a page of plots")
    _add_filter(history, "--row", "CASE::CHECK", "show such rows' scores and answers")
    resolve.add_argument("files", nargs="*", type=Path, metavar="FILE", help="only these (default: all)")
    importing.add_argument("configuration", type=Path, help="such as promptfooconfig.yaml")
    schema.add_argument("file", nargs="?", choices=("suite", "cases"), default="suite")
    init.add_argument(
        "folder", nargs="?", type=Path, default=Path("evals"), help="where to write (default: evals)"
    )
    form = init.add_mutually_exclusive_group()
    form.add_argument(
        "--toml", action="store_true", help="a TOML suite with an HTTP target, instead of Python"
    )
    form.add_argument(
        "--provider", metavar="VENDOR/MODEL", help="a TOML suite that sends a prompt to this model"
    )
    return parser


def _add_filter(verb: argparse.ArgumentParser, option: str, metavar: str, text: str) -> None:
    text += " (repeatable; takes patterns)"
    verb.add_argument(option, action="append", default=[], metavar=metavar, help=text)

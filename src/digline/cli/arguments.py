"""The verbs and their options."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from digline.cli import judging, listing, promoting, reporting, running, starting
from digline.core.errors import Refusal

REFUSED = 64


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit 2, which here means "could not be judged".
        raise Refusal(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    words = list(argv)
    split = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
    arguments = _parser().parse_args(words[:split])
    arguments.pytest_arguments = words[split + 1 :]
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="digline", description="Run, compare and promote digline suites.", allow_abbrev=False
    )
    verbs = parser.add_subparsers(metavar="VERB", required=True)

    def verb(name: str, act: Callable[[argparse.Namespace], int], text: str) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(verb=act)
        return added

    run = verb(
        "run", running.run, "run a suite through pytest and print the run's key; pytest's options follow --"
    )
    compare = verb(
        "compare", judging.compare, "hold a run against the baseline: exit 0, 1 (worse) or 2 (not judged)"
    )
    explain = verb("explain", judging.explain, "say what a run found")
    diff = verb("diff", judging.diff, "compare two runs, of any environments")
    promote = verb("promote", promoting.promote, "make a run the baseline")
    runs = verb("list", listing.list_runs, "show the stored runs and the baseline's key")
    report = verb("report", reporting.report, "write a run's report")
    view = verb("view", reporting.view, "open a run's HTML report in the browser")
    schema = verb("schema", starting.schema, "print the JSON Schema of suite.toml or of a cases file")
    init = verb("init", starting.init, "write a small suite to start from")

    for each in (run, compare, explain, diff, promote, runs, report, view):
        each.add_argument(
            "--suite", type=Path, help="the suite file (default: the one in this folder or in evals/)"
        )
        each.add_argument("--env", default=os.environ.get("DIGLINE_ENV") or None, help="the environment")
    for each in (run, compare, explain, diff, promote, runs):
        each.add_argument("--json", action="store_true", help="print the result as JSON")
    for each in (run, compare, explain, diff, report, view):
        each.add_argument("--redact", action="store_true", help="show no inputs, answers or reasons")
    for each in (compare, explain, diff):
        each.add_argument("--full", action="store_true", help="shorten nothing, and show tool arguments")
    for each in (compare, explain, report, view):
        each.add_argument("--run", default="latest", metavar="KEY", help="a run's key (default: latest)")
    compare.add_argument("--strict", action="store_true", help="as pytest's --digline-strict")
    diff.add_argument("before", metavar="A", help="a run's key, or latest")
    diff.add_argument("after", metavar="B", help="a run's key, or latest")
    promote.add_argument("--run", required=True, metavar="KEY", help="a run's key, or latest")
    promote.add_argument(
        "--replacing", required=True, metavar="KEY", help="the present baseline's key, or none"
    )
    report.add_argument(
        "-o", "--output", type=Path, default=Path("digline-report.html"), help="a .html, .md or .json file"
    )
    schema.add_argument("file", nargs="?", choices=("suite", "cases"), default="suite")
    init.add_argument(
        "folder", nargs="?", type=Path, default=Path("evals"), help="where to write (default: evals)"
    )
    init.add_argument(
        "--toml", action="store_true", help="a TOML suite with an HTTP target, instead of Python"
    )
    return parser

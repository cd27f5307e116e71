"""The verbs that need no stored run: `run`, `init` and `schema`."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from digline._util.files import join_command, write_text
from digline.cli.common import EXIT_CODES, find_suite_file, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.spec import UNFINISHED_ROW
from digline.load.editor_schema import build_cases_schema, build_suite_schema

_STANDARD_ERROR = 2
_PYTEST_RAN = (0, 1)


def run_verb(arguments: argparse.Namespace) -> int:
    """Runs a suite through pytest, so that its fixtures and its concurrency apply."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        status = _run_pytest(_build_command(arguments, report))
        document = json.loads(report.read_bytes()) if report.exists() else {"suites": []}
    if not document["suites"] or all(row["check"] == UNFINISHED_ROW for row in document["suites"][0]["rows"]):
        raise Refusal(f"pytest ran no row of the suite (it exited {status}). Its output, above, says why.")
    # Under --digline-compare, the suite has a run for each environment.
    runs = document["suites"][
        : len(document["side_by_side"][0]["columns"]) if document["side_by_side"] else 1
    ]
    if arguments.json:
        print_json(document)
    elif keys := [each["run_key"] for each in runs if each["run_key"]]:
        print_text("\n".join(keys))
    if problem := next(filter(None, (_find_problem(each, status) for each in runs)), None):
        print(f"digline: {problem}. pytest's output, above, says why.", file=sys.stderr)
        return EXIT_CODES["error"]
    return 0


def _run_pytest(command: list[str]) -> int:
    """pytest is left to stop in its own way, so that fixtures are torn down and the run is closed."""
    with subprocess.Popen(command, stdout=_STANDARD_ERROR) as process:
        handlers = {
            # The terminal sends Ctrl-C to pytest too.
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
        }
        try:
            return process.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _build_command(arguments: argparse.Namespace, report: Path) -> list[str]:
    suite_file = find_suite_file(arguments.suite)
    command = [sys.executable, "-m", "pytest", str(suite_file), f"--digline-report={report}"]
    # The other verbs do not read pytest's `digline_env`, and all must mean the same environment.
    command += [f"--digline-env={arguments.env}"] if arguments.env else ["-o", "digline_env="]
    command += {True: ["--digline-redact"], False: ["-o", "digline_redact=false"], None: []}[arguments.redact]
    return [*command, *arguments.pytest_arguments]


def _find_problem(suite: dict[str, Any], status: int) -> str | None:
    if not any(row["score"] is not None for row in suite["rows"]):
        return "nothing could be judged"
    if suite["run_key"] is None:
        return "the run could not be stored"
    return None if status in _PYTEST_RAN else "the run was cut short"


_NEXT_STEPS = """\
Wrote {written}.

Next:
  1. Run it:                  pytest {folder}
  2. Make it yours:           {edit}
  3. Record a baseline:       pytest {folder} --digline-promote
     and commit the .digline folder that this writes beside the suite.

From then on, `pytest` turns red when an answer gets worse.
`pytest -m "not digline"` runs your other tests without any model call."""

_EDITS = {
    "python": "in suite.py, have `target` call your application, then write your own cases",
    "toml": "set `url` in suite.toml, delete conftest.py, then write your own cases.json",
}


def schema_verb(arguments: argparse.Namespace) -> int:
    print_json(build_suite_schema() if arguments.file == "suite" else build_cases_schema())
    return 0


def init_verb(arguments: argparse.Namespace) -> int:
    form, folder = "toml" if arguments.toml else "python", arguments.folder
    templates = sorted((files("digline.cli") / "templates" / form).iterdir(), key=lambda each: each.name)
    contents = {folder / each.name.removesuffix(".in"): each.read_text("utf-8") for each in templates}
    # The other form's suite file would share this one's baseline.
    wanted = dict.fromkeys([*contents, folder / "suite.py", folder / "suite.toml"])
    if taken := [path for path in wanted if path.exists() or path.is_symlink()]:
        raise Refusal(
            f"nothing was written, so as not to overwrite {join_names(taken)}. Name another folder."
        )
    for path, text in contents.items():
        write_text(path, text)
    written = ", ".join(map(str, contents))
    print_text(_NEXT_STEPS.format(written=written, folder=join_command([str(folder)]), edit=_EDITS[form]))
    return 0

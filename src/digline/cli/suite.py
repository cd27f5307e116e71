"""The verbs that need no stored run: `run`, `init` and `schema`."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from digline._util.files import join_command, make_relative, write_text
from digline.cli.common import EXIT_CODES, find_suite_file, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.spec import UNFINISHED_ROW
from digline.load.editor_schema import build_cases_schema, build_suite_schema
from digline.load.loader import load_suite
from digline.providers.registry import Provider, find_provider, split_coordinate

_STANDARD_ERROR = 2
_PYTEST_RAN = (0, 1)
_NEXT_STEPS = """\
Wrote {written}.
{needs}
Next:
  1. Run it:                  pytest {folder}
  2. Make it yours:           {edit}
  3. Record a baseline:       pytest {folder} --digline-promote
     and commit the .digline folder that this writes beside the suite.

From then on, `pytest` turns red when an answer gets worse, and `digline review` accepts a change.
`pytest -m "not digline"` runs your other tests without any model call."""
_EDITS = {
    "python": "in suite.py, have `target` call your application, then write your own cases",
    "toml": "set `url` in suite.toml, delete conftest.py, then write your own cases.json",
    "provider": "write your own `prompt` in suite.toml, and your own cases.yaml",
}


def run_verb(arguments: argparse.Namespace) -> int:
    """Runs a suite through pytest, so that its fixtures and its concurrency apply."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        status = _run_pytest(_build_command(arguments, report))
        document = json.loads(report.read_bytes()) if report.exists() else {"suites": []}
    suites = document["suites"]
    if not suites or all(row["check"] == UNFINISHED_ROW for row in suites[0]["rows"]):
        raise Refusal(f"pytest ran no row of the suite (it exited {status}). Its output, above, says why.")
    runs = suites[:1]
    if tables := document["side_by_side"]:
        # Under --digline-compare, the suite has a run for each environment.
        runs = suites[: len(tables[0]["columns"])]
    if arguments.json:
        print_json(document)
    else:
        for run in runs:
            if run["run_key"]:
                print_text(run["run_key"])
    for run in runs:
        if problem := _find_problem(run, status):
            print(f"digline: {problem}. pytest's output, above, says why.", file=sys.stderr)
            return EXIT_CODES["error"]
    return 0


def _run_pytest(command: list[str]) -> int:
    """Returns pytest's exit status. At a signal pytest stops in its own way, and so closes the run."""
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
    if arguments.env:
        command.append(f"--digline-env={arguments.env}")
    else:
        # The other verbs do not read pytest's `digline_env`, and all must mean the same environment.
        command += ["-o", "digline_env="]
    if arguments.redact:
        command.append("--digline-redact")
    elif arguments.redact is False:
        command += ["-o", "digline_redact=false"]
    return [*command, *arguments.pytest_arguments]


def _find_problem(run: dict[str, Any], status: int) -> str | None:
    if all(row["score"] is None for row in run["rows"]):
        return "nothing could be judged"
    if run["run_key"] is None:
        return "the run could not be stored"
    if status not in _PYTEST_RAN:
        return "the run was cut short"
    return None


def schema_verb(arguments: argparse.Namespace) -> int:
    print_json(build_suite_schema() if arguments.file == "suite" else build_cases_schema())
    return 0


def init_verb(arguments: argparse.Namespace) -> int:
    form = "toml" if arguments.toml else "python"
    provider = None
    if arguments.provider is not None:
        form = "provider"
        provider = find_provider(split_coordinate(arguments.provider)[0])
    folder = arguments.folder
    templates = files("digline.cli") / "templates" / form
    contents = {}
    for template in sorted(templates.iterdir(), key=lambda file: file.name):
        text = template.read_text("utf-8").replace(
            "$MODEL", json.dumps(arguments.provider, ensure_ascii=False)
        )
        contents[folder / template.name.removesuffix(".in")] = text
    # The other form's suite file would share this one's baseline.
    wanted = dict.fromkeys([*contents, folder / "suite.py", folder / "suite.toml"])
    if taken := [path for path in wanted if path.exists() or path.is_symlink()]:
        raise Refusal(
            f"nothing was written, so as not to overwrite {join_names(taken)}. Name another folder."
        )
    suite_file = folder / ("suite.py" if form == "python" else "suite.toml")
    guide = folder / "AGENTS.md"
    if not os.path.lexists(guide):
        contents[guide] = _format_guide(suite_file)
    for path, text in contents.items():
        write_text(path, text)
    written = ", ".join(map(str, contents))
    needs = ""
    if provider and (steps := _list_needs(provider, suite_file)):
        needs = "\nBefore it can run:\n" + "".join(f"  {step}\n" for step in steps)
    where = join_command([str(folder)])
    print_text(_NEXT_STEPS.format(written=written, needs=needs, folder=where, edit=_EDITS[form]))
    return 0


def _format_guide(suite_file: Path) -> str:
    """Returns the text of `AGENTS.md`, for coding assistants."""
    template = (files("digline.cli") / "templates" / "AGENTS.md.in").read_text("utf-8")
    command = join_command(["digline", "run", "--suite", make_relative(suite_file, Path.cwd()), "--json"])
    return Template(template).substitute(SUITE=suite_file.name, RUN=command)


def _list_needs(provider: Provider, suite_file: Path) -> list[str]:
    """Says what the new suite lacks on this machine, as far as that shows without a connection."""
    steps = []
    target = provider.target
    sdk = "boto3" if provider.name == "bedrock" else getattr(target, "CLIENT_CLASS", "").lower()
    if sdk:
        missing = [name for name in (sdk, "genai-prices") if not find_spec(name.replace("-", "_"))]
        if missing:
            steps.append(f"Run `pip install {' '.join(missing)}`.")
    vendor = getattr(target, "VENDOR", None)
    settings = []  # Each as the variables that may hold it.
    if vendor is None or vendor.needs_key:
        settings.append(list(getattr(target, "KEY_VARIABLES", ())))
    if vendor and vendor.host is None:
        settings.append(list(getattr(target, "BASE_URL_VARIABLES", ())))
    for variables in settings:
        if variables and not any(map(os.environ.get, variables)):
            steps.append(f"Set `{variables[0]}`.")
    try:
        load_suite(suite_file)
    except Refusal as refusal:  # The model may have no list price.
        steps.append(str(refusal))
    return steps

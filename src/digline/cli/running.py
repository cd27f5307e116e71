"""`run`: one suite through pytest, so that its fixtures and its concurrency apply."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from digline.cli.judging import EXIT_CODES
from digline.cli.printing import say, say_json
from digline.cli.subject import suite_file
from digline.core.errors import Refusal

_STANDARD_ERROR = 2
_PYTEST_RAN = (0, 1)


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        status = subprocess.call(_command(arguments, report), stdout=_STANDARD_ERROR)
        document = json.loads(report.read_bytes()) if report.exists() else {"suites": []}
    if not document["suites"]:
        raise Refusal(f"pytest ran no row of the suite (it exited {status}). Its output, above, says why.")
    suite = document["suites"][0]
    if arguments.json:
        say_json(document)
    elif suite["run_key"]:
        say(suite["run_key"])
    if trouble := _trouble(suite, status):
        print(f"digline: {trouble}. pytest's output, above, says why.", file=sys.stderr)
        return EXIT_CODES["error"]
    return 0


def _command(arguments: argparse.Namespace, report: Path) -> list[str]:
    command = [sys.executable, "-m", "pytest", str(suite_file(arguments.suite)), f"--digline-report={report}"]
    command += [f"--digline-env={arguments.env}"] if arguments.env else []
    command += ["--digline-redact"] if arguments.redact else []
    return [*command, *arguments.pytest_arguments]


def _trouble(suite: dict[str, Any], status: int) -> str | None:
    if not any(row["score"] is not None for row in suite["rows"]):
        return "nothing could be judged"
    if suite["run_key"] is None:
        return "the run could not be stored"
    return None if status in _PYTEST_RAN else "the run was cut short"

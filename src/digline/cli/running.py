"""`run`: one suite through pytest, so that its fixtures and its concurrency apply."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from digline.cli.judging import EXIT_CODES
from digline.cli.printing import say, say_json
from digline.cli.subject import suite_file
from digline.core.errors import Refusal
from digline.gate.comparison import UNFINISHED_ROW

_STANDARD_ERROR = 2
_PYTEST_RAN = (0, 1)


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        status = _wait_for(_command(arguments, report))
        document = json.loads(report.read_bytes()) if report.exists() else {"suites": []}
    if not document["suites"] or all(row["check"] == UNFINISHED_ROW for row in document["suites"][0]["rows"]):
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


def _wait_for(command: list[str]) -> int:
    """pytest is left to stop in its own way, so that fixtures are torn down and the run is closed."""
    with subprocess.Popen(command, stdout=_STANDARD_ERROR) as process:
        handlers = {
            # The terminal sends Ctrl-C to pytest too.
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.send_signal(signal.SIGINT)),
        }
        try:
            return process.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _command(arguments: argparse.Namespace, report: Path) -> list[str]:
    command = [sys.executable, "-m", "pytest", str(suite_file(arguments.suite)), f"--digline-report={report}"]
    # The other verbs do not read pytest's `digline_env`, and all must mean the same environment.
    command += [f"--digline-env={arguments.env}"] if arguments.env else ["-o", "digline_env="]
    command += ["--digline-redact"] if arguments.redact else []
    return [*command, *arguments.pytest_arguments]


def _trouble(suite: dict[str, Any], status: int) -> str | None:
    if not any(row["score"] is not None for row in suite["rows"]):
        return "nothing could be judged"
    if suite["run_key"] is None:
        return "the run could not be stored"
    return None if status in _PYTEST_RAN else "the run was cut short"

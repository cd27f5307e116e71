"""`report` and `view`: a stored run as a document."""

import argparse
import webbrowser
from pathlib import Path

from digline.cli.printing import say
from digline.cli.subject import Subject
from digline.core.errors import Refusal
from digline.gate.gate import Mode
from digline.report.formats import SUFFIXES, render
from digline.run.files import shown, write_text
from digline.store.runs import read_run


def report(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix.lower() not in SUFFIXES:
        raise Refusal(f"--output: `{arguments.output.name}` must end in .html, .md or .json.")
    _write(Subject.of(arguments), arguments, arguments.output)
    return 0


def view(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    # Beside the runs, where neither git nor another user sees it.
    path = subject.paths.runs / "report.html"
    _write(subject, arguments, path)
    if not webbrowser.open(path.as_uri()):
        say("No browser could be started. Open that file yourself.")
    return 0


def _write(subject: Subject, arguments: argparse.Namespace, path: Path) -> None:
    comparison = subject.comparison(read_run(subject.paths, arguments.run), subject.reference, Mode())
    write_text(path, render([comparison], path.suffix, redact=arguments.redact))
    say(shown(path))

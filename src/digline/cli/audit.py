"""The `audit` verb, which measures a judged check against marked answers."""

import argparse
from pathlib import Path
from typing import Any

from digline._util.files import format_path
from digline._util.reads import Reads
from digline.cli.common import EXIT_CODES, ChosenSuite, print_json, print_text
from digline.cli.options import make_number_type, read_configured
from digline.core.errors import Refusal
from digline.engine.settings import Settings
from digline.load.cases.options import CaseOptions

# For each option: its metavar, its help and its type.
_LIMITS = {
    "max-calls": ("N", "stop after this many calls", make_number_type("a whole number", int, 0)),
    "max-usd": ("X", "stop at this cost", make_number_type("dollars, such as 2.50", float, 0)),
    "concurrency": ("N", "calls in flight", make_number_type("a whole number above 0", int, 1)),
}
_AUTO = ("concurrency", "auto")


def declare_audit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", required=True, metavar="NAME", help="the judged check")
    marks_help = "a cases file with `output`, `mark` (pass or fail) and what the judge needs"
    parser.add_argument("--marks", required=True, type=Path, metavar="FILE", help=marks_help)
    parser.add_argument(
        "--marks-path", metavar="PATH", help="the sheet or list in that file, as `cases_path`"
    )
    parser.add_argument("--marks-encoding", metavar="NAME", help="that file's encoding, as `cases_encoding`")
    kappa = make_number_type("a number from -1 to 1", float, -1, 1)
    parser.add_argument("--min-kappa", type=kappa, metavar="K", help="exit 1 if Cohen's kappa is below this")
    parser.add_argument("--fresh", action="store_true", help="reuse no reply of an earlier audit")
    for name, (metavar, text, read) in _LIMITS.items():
        text = f"{text} (default: as pytest's configuration says)"
        # Messages that a run shares give pytest's spelling.
        parser.add_argument(f"--{name}", f"--digline-{name}", type=read, metavar=metavar, help=text)


def audit_verb(arguments: argparse.Namespace) -> int:
    # Imported here so that the other verbs do not pay for the engine.
    from digline.audit.checks import find_check
    from digline.audit.judging import judge_answers
    from digline.audit.labels import read_labels
    from digline.audit.output import Audit, build_audit_document, format_audit
    from digline.audit.replies import KeptReplies

    marks = arguments.marks.absolute()
    reads = Reads()
    try:
        suite = ChosenSuite.of(arguments)
        reads.is_collected = True
        check, with_criteria = find_check(suite.spec.config, arguments.check)
        settings = _read_settings(arguments, suite.path)
        options = CaseOptions({}, arguments.marks_path, arguments.marks_encoding)
        answers, notes = read_labels(marks, suite.loaded, options, with_criteria=with_criteria)
        kept = KeptReplies(suite.paths, suite.spec, check, reads, fresh=arguments.fresh)
        spend = judge_answers(suite.loaded, check, answers, settings, kept, notes)
    finally:
        reads.stop()
    audit = Audit(check, format_path(marks), answers, spend, notes, arguments.min_kappa, redact=suite.redact)
    if arguments.json:
        print_json(build_audit_document(audit))
    else:
        print_text(format_audit(audit, full=arguments.full))
    return EXIT_CODES[audit.outcome]


def _read_settings(arguments: argparse.Namespace, suite_file: Path) -> Settings:
    """Takes each limit from the command line, or else the lowest that pytest's configuration sets."""
    limits: dict[str, Any] = {}
    for name, (_, _, read) in _LIMITS.items():
        key = name.replace("-", "_")
        limits[key] = getattr(arguments, key)
        try:
            if limits[key] is None:
                configured = [text for text in read_configured(suite_file, name) if (name, text) != _AUTO]
                limits[key] = min(map(read, configured), default=None)
        except (OSError, ValueError, argparse.ArgumentTypeError) as error:
            raise Refusal(
                f"`digline_{key}` cannot be read from pytest's configuration: {str(error).rstrip('.')}. "
                f"Mend it, or give --{name}."
            ) from None
    return Settings(**limits)

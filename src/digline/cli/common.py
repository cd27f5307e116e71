"""What the verbs share: finding the suite, gating a stored run, and printing."""

import argparse
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from digline._util.ci import fence_commands, is_on_github
from digline._util.files import format_path
from digline._util.hidden_ids import hide_ids, set_hiding
from digline.cli.options import is_redaction_configured
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.engine.evidence import add_kept_answer, mask_stored_answers
from digline.gate.baseline import BaselineLookup
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate, GateMode
from digline.gate.previews import Previewer
from digline.gate.promotion import decide_rows
from digline.gate.rows import Row
from digline.gate.spec import SuiteSpec
from digline.load.detect import looks_like_suite
from digline.load.loader import load_suite
from digline.report.model import CUT_SHORT, NamedRun, SuiteReport, build_report, mark_unfinished
from digline.report.next_step import describe_thin_entries, format_verb_command
from digline.report.text import to_one_line
from digline.run.masking import Masker
from digline.run.results import CaseResult, Spend
from digline.run.suite import LoadedSuite
from digline.store.baselines import look_up_baseline
from digline.store.fingerprint import StoredRunCheck
from digline.store.paths import StorePaths
from digline.store.runs import StoredRun, UnknownRun, format_run_time, read_run

EXIT_CODES = {"passed": 0, "failed": 1, "error": 2}


def find_suite_file(given: Path | None) -> Path:
    if given is not None:
        if not given.is_file():
            raise Refusal(f"--suite: there is no file {given}. Give the path of a suite's .toml or .py file.")
        return given.absolute()
    nearby = sorted(Path().glob("suite*.*")) + sorted(Path("evals").glob("suite*.*"))
    suites = [path for path in nearby if path.suffix in (".py", ".toml") and looks_like_suite(path)]
    if not suites:
        raise Refusal("there is no suite in this folder. Name one with --suite.")
    if len(suites) > 1:
        raise Refusal(f"there are several suites here ({join_names(suites)}). Name one with --suite.")
    return suites[0].absolute()


@dataclass(frozen=True, slots=True)
class ChosenSuite:
    """The suite and environment that `--suite` and `--env` name."""

    path: Path
    spec: SuiteSpec
    paths: StorePaths
    redact: bool
    loaded: LoadedSuite

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "ChosenSuite":
        """Loads the suite. From then on, a refusal is printed redacted if the suite's output is."""
        from digline.plugin.start_up import start_as_pytest  # pytest is slow to import.

        path = find_suite_file(arguments.suite)
        redact = arguments.redact
        if redact is None:
            redact = is_redaction_configured(path)
        set_hiding(redact)
        nowhere = io.TextIOWrapper(
            io.BytesIO(), errors="ignore"
        )  # Left open, for a log handler that keeps it.
        printed = nowhere if redact else sys.stderr  # Standard output is for the verb's result.
        try:
            with redirect_stdout(nowhere), redirect_stderr(nowhere):
                start_as_pytest(path)
            with redirect_stdout(printed), redirect_stderr(printed):
                loaded = load_suite(path, arguments.env)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as skip:  # The file called `pytest.skip` or `importorskip`.
            raise Refusal(f"{format_path(path)} skips itself: {skip}") from None
        if arguments.env not in (None, loaded.environment):
            known = join_names([loaded.environment, *loaded.suite.environments])
            raise Refusal(
                f"{format_path(path)} does not declare the environment `{arguments.env}`; it has {known}."
            )
        spec = build_spec(loaded)
        return cls(path, spec, StorePaths.of(path.parent, spec.info), redact, loaded)

    @property
    def lookup(self) -> BaselineLookup:
        return look_up_baseline(self.paths, self.spec.info)

    def read_run(self, key: str, *, any_environment: bool = False) -> StoredRun:
        try:
            return read_run(self.paths, key, any_environment=any_environment)
        except UnknownRun as refusal:
            raise Refusal(f"{refusal} `{self.format_command('list')}` shows them all.") from None

    def read_current_run(self, key: str) -> StoredRun:
        """Reads a run, and refuses it unless it is of today's version of the suite."""
        run = self.read_run(key).under_ids_of(self.spec)
        comparison = StoredRunCheck(run, self.spec, self.paths.folder, may_edit_checks=True)
        if change := comparison.explain_outdated_verdicts():
            fix = "Run it again."
            if run.given_as:
                fix = "CI tests a pull request's merge, so merge the base branch first. Or run it again."
            raise Refusal(f"run {run.key} was made with another version of the suite: {change}. {fix}")
        return run

    def read_whole_run(self, key: str) -> StoredRun:
        """Reads a run of today's version of the suite, and refuses it if it is partial."""
        run = self.read_current_run(key)
        if lack := explain_partial(run):
            raise Refusal(f"run {run.key} is partial: {lack}. Finish it with `{self.resume_command}`.")
        return run

    def format_command(self, verb: str, run: str | None = None) -> str:
        return format_verb_command(verb, NamedRun(self.spec.info, path=format_path(self.path)), run)

    @property
    def resume_command(self) -> str:
        return f"{self.format_command('run')} -- --digline-resume"

    def compare(self, run: StoredRun, lookup: BaselineLookup, mode: GateMode) -> SuiteReport:
        """Holds a stored run against a baseline."""
        run = run.under_ids_of(self.spec)
        gate = Gate(run.spec.config, lookup, mode)
        notes = [] if mode.promote else self.describe_thin(lookup)
        return self.build_report(run, gate, decide_rows(gate, run.results), notes)

    def describe_thin(self, lookup: BaselineLookup) -> list[str]:
        return describe_thin_entries(self.spec, lookup, format_path(self.path))

    def build_report(
        self, run: StoredRun, gate: Gate, rows: Sequence[Row], notes: Sequence[str] = ()
    ) -> SuiteReport:
        # What may be shown is for today's suite to say, not the one that made the run.
        info = structs.replace(run.spec.info, disclosure=self.spec.info.disclosure)
        report = build_report(
            info,
            gate,
            rows,
            _mask_answers(run, gate, Masker.for_suite(self.loaded.suite)),
            spend=run.end.spend if run.end else Spend(),
            run_key=run.key,
            notes=[*_list_notes(run), *notes],
            folder=self.paths.folder,
        )
        spec = structs.replace(run.spec, keep_answers=self.spec.keep_answers)
        report = replace(report, previewer=Previewer(gate.lookup, spec, run.results))
        report = replace(report, path=format_path(self.path), saved_to=run.given_as, saved_file=run.file)
        if run.end is None or (run.end.interrupted and run.missing_cases):
            return mark_unfinished(report, CUT_SHORT)
        return report


def _mask_answers(run: StoredRun, gate: Gate, masker: Masker) -> dict[str, CaseResult]:
    masked = {}
    for case, result in run.results.items():
        masked[case] = add_kept_answer(mask_stored_answers(result, masker), gate.baseline, masker)
    return masked


def _list_notes(run: StoredRun) -> Iterator[str]:
    if lack := explain_partial(run):
        yield f"This run is partial: {lack}."
    if run.start.kind == "replay":
        yield f"This run is a replay of the answers of {format_run_time(run.start.oldest_source)}."
    yield from run.spec.warnings


def explain_partial(run: StoredRun) -> str | None:
    if lacking := run.missing_cases:
        return f"it lacks all or part of {pluralize(len(lacking), 'case')} ({join_names(lacking, 3)})"
    if run.end is None:
        return "it did not end"
    return None


def print_text(text: str, end: str = "\n") -> None:
    # A console or pipe that is not UTF-8 must not turn a verdict into a traceback.
    encoding = sys.stdout.encoding or "utf-8"
    text = hide_ids(text).encode(encoding, "backslashreplace").decode(encoding)
    if is_on_github() and re.search(r"^\s*::|##\[", text, re.MULTILINE):
        with fence_commands(print):
            print(text)
    else:
        print(text, end=end)


def print_indented(lines: Iterable[str | None]) -> None:
    for line in filter(None, lines):
        print_text(f"  {to_one_line(line)}")


def print_json(data: object) -> None:
    print(hide_ids(json.dumps(data, indent=2)))

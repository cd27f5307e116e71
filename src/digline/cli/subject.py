"""The suite that a verb is about, and its stored runs held against a baseline."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

from digline.core.errors import Refusal
from digline.core.wording import counted, listed
from digline.gate.baseline import Reference
from digline.gate.comparison import CUT_SHORT, Comparison, compared_run, unfinished
from digline.gate.gate import Gate, Mode
from digline.gate.outline import outline_of
from digline.gate.rows import Row
from digline.gate.rules import Outline
from digline.load.detect import looks_like_suite
from digline.load.loader import load_suite
from digline.run.files import shown
from digline.run.results import Spend
from digline.store.baselines import look_up_baseline
from digline.store.paths import StorePaths
from digline.store.runs import StoredRun, format_run_time, read_run


def suite_file(given: Path | None) -> Path:
    if given is not None:
        if not given.is_file():
            raise Refusal(f"--suite: there is no file {given}. Give the path of a suite's .toml or .py file.")
        return given.absolute()
    nearby = [path for folder in (Path(), Path("evals")) for path in sorted(folder.glob("suite*.*"))]
    found = [path for path in nearby if path.suffix in (".py", ".toml") and looks_like_suite(path)]
    if len(found) != 1:
        cause = (
            f"there are several suites here ({listed(found)})"
            if found
            else "there is no suite in this folder"
        )
        raise Refusal(f"{cause}. Name one with --suite.")
    return found[0].absolute()


@dataclass(frozen=True, slots=True)
class Subject:
    path: Path
    outline: Outline
    paths: StorePaths

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "Subject":
        path = suite_file(arguments.suite)
        try:
            loaded = load_suite(path, arguments.env)
        except (Exception, KeyboardInterrupt):
            raise
        except BaseException as skip:  # The file called `pytest.skip` or `importorskip`.
            raise Refusal(f"{shown(path)} skips itself: {skip}") from None
        if arguments.env not in (None, loaded.environment):
            known = listed([loaded.environment, *loaded.suite.environments])
            raise Refusal(
                f"{shown(path)} does not declare the environment `{arguments.env}`; it has {known}."
            )
        outline = outline_of(loaded)
        return cls(path, outline, StorePaths.of(path.parent, outline.heading))

    @property
    def reference(self) -> Reference:
        return look_up_baseline(self.paths, self.outline.heading)

    def whole_run(self, key: str) -> StoredRun:
        """A run that can stand for today's suite, or a refusal."""
        run = read_run(self.paths, key)
        if change := _change_since(run.outline, self.outline):
            raise Refusal(
                f"run {run.key} was made with another version of the suite: {change}. Run it again."
            )
        if lack := why_partial(run):
            raise Refusal(
                f"run {run.key} is partial: {lack}. Finish it with `digline run -- --digline-resume`."
            )
        return run

    def comparison(self, run: StoredRun, reference: Reference, mode: Mode) -> Comparison:
        gate = Gate(run.outline.rules, reference, mode)
        # What may be shown is for today's suite to say, not the one that made the run.
        heading = replace(run.outline.heading, disclosure=self.outline.heading.disclosure)
        spend = run.end.spend if run.end else Spend()
        comparison = compared_run(
            heading, gate, _rows(gate, run), run.results, spend=spend, run_key=run.key, notes=_notes(run)
        )
        cut_short = run.end is None or (run.end.interrupted and run.missing_cases)
        return unfinished(comparison, CUT_SHORT) if cut_short else comparison


def why_partial(run: StoredRun) -> str | None:
    if lacking := run.missing_cases:
        return f"it lacks all or part of {counted(len(lacking), 'case')} ({listed(lacking, 3)})"
    return "it did not end" if run.end is None else None


def _change_since(then: Outline, now: Outline) -> str | None:
    if then.heading.config_hash != now.heading.config_hash:
        return f"its config_hash was {then.heading.config_hash} and is now {now.heading.config_hash}"
    if then.rules.cases != now.rules.cases:
        return "its cases have changed"
    if then.rules.artifacts != now.rules.artifacts or then.fingerprint != now.fingerprint:
        return "its prompts or its target have changed"
    return "its rules have changed" if then.rules != now.rules else None


def _notes(run: StoredRun) -> list[str]:
    notes = [f"This run is partial: {lack}."] if (lack := why_partial(run)) else []
    if run.start.kind == "replay":
        notes.append(f"This run is a replay of the answers of {format_run_time(run.start.oldest_source)}.")
    return notes


def _rows(gate: Gate, run: StoredRun) -> list[Row]:
    """Every row that the run has what it takes to decide."""
    rows = [
        gate.case_row(case_id, rule, None if case.suspended else run.results[case_id].measures[rule.key])
        for case_id, case in gate.rules.cases.items()
        for rule in gate.rules.checks_of(case_id)
        if case.suspended or run.has(case_id, [rule.key])
    ]
    for name in gate.rules.run_rows:
        key, cases = gate.rules.needs_of(name)
        if all(run.has(case, [key]) for case in cases):
            rows.append(gate.run_row(name, run.results))
    return rows

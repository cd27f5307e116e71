"""`promote`: a stored run becomes the baseline, if that is still the one that the person named."""

import argparse

from digline.cli.printing import say, say_json
from digline.cli.subject import Subject
from digline.core.errors import Refusal
from digline.core.wording import counted, listed
from digline.gate.baseline import Baseline, Reference
from digline.gate.gate import Mode
from digline.gate.promotion import promoted
from digline.gate.rows import Row
from digline.report.summary import known_failures
from digline.report.wording import one_line
from digline.run.files import shown
from digline.store.baselines import update_baseline


def promote(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    run = subject.whole_run(arguments.run)
    if any(result.adaptive for result in run.results.values()):
        raise Refusal(
            f"run {run.key} asked again only where a row looked worse, which is no fair baseline. "
            "Promote with `pytest --digline-promote`, which takes the full samples."
        )
    rows: list[Row] = []

    def merge(present: Reference) -> Baseline:
        _refuse_unless_named(present, arguments.replacing)
        rows.extend(subject.comparison(run, present, Mode(promote=True, promote_rules=True)).rows)
        if errors := [row.label for row in rows if row.outcome == "error"]:
            raise Refusal(
                f"run {run.key} has {counted(len(errors), 'row')} that could not be judged "
                f"({listed(errors, 3)}). "
                "Finish it with `digline run -- --digline-resume`."
            )
        return promoted(present.baseline, subject.outline, rows, run.results)

    written = update_baseline(subject.paths, subject.outline.heading, merge, rename=True)
    known = [row.label for row in known_failures(rows)]
    if arguments.json:
        result = {"run_key": run.key, "baseline_key": written.key, "path": shown(written.path)}
        say_json({"format": 1, **result, "changed": written.changed, "known_failures": known})
        return 0
    state = "was written; commit it" if written.changed else "is unchanged, as nothing moved"
    say(f"{shown(written.path)} {state}. Its key is {written.key}.")
    for label in known:
        say(f"  accepted as a known failure: {one_line(label)}")
    return 0


def _refuse_unless_named(present: Reference, named: str) -> None:
    key = present.key or "none"
    if named != key:
        raise Refusal(
            f"the baseline is `{key}`, not `{named}`, so it may hold something that you have not seen. "
            f"Look with `digline compare`, then promote with --replacing {key}."
        )

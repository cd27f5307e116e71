"""`list`: the stored runs, and the baseline's key."""

import argparse
from typing import Any

from digline.cli.printing import say, say_json
from digline.cli.subject import Subject, why_partial
from digline.core.errors import Refusal
from digline.core.wording import counted
from digline.report.wording import dollars, printable
from digline.run.files import shown
from digline.store.format import NewerFormat
from digline.store.runs import list_run_keys, read_run


def list_runs(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    reference = subject.reference
    key = None if reference.borrowed else reference.key
    runs = [_facts(subject, each) for each in list_run_keys(subject.paths)]
    if arguments.json:
        about = {
            "environment": subject.paths.environment,
            "baseline_key": key,
            "baseline_problem": reference.problem,
        }
        say_json({"format": 1, **about, "runs": runs})
        return 0
    say(f"{shown(subject.path)} ({subject.paths.environment})")
    say(f"baseline: {printable(reference.problem or key or 'none')}")
    say("\n".join(map(_line, runs)) or "no stored run")
    return 0


def _facts(subject: Subject, key: str) -> dict[str, Any]:
    try:
        run = read_run(subject.paths, key)
    except Refusal as refusal:
        return {
            "key": key,
            "state": "unreadable",
            "needs_upgrade": isinstance(refusal.__cause__, NewerFormat),
        }
    statuses = [measure.status for result in run.results.values() for measure in result.measures.values()]
    bill = run.end.spend.total if run.end else None
    return {
        "key": key,
        "state": "partial" if why_partial(run) else "whole",
        "kind": run.start.kind,
        "cases": len(run.results),
        **{status: statuses.count(status) for status in ("pass", "fail", "error")},
        "calls": bill.calls if bill else None,
        "usd": round(bill.usd, 9) if bill else None,
    }


def _line(facts: dict[str, Any]) -> str:
    if facts["state"] == "unreadable":
        return f"{facts['key']}  unreadable" + (
            ": upgrade digline to open it" if facts["needs_upgrade"] else ""
        )
    verdicts = f"{facts['pass']:,} pass, {facts['fail']:,} fail, {facts['error']:,} error"
    calls = "" if facts["calls"] is None else f"; {counted(facts['calls'], 'call')}"
    cost = f", {dollars(facts['usd'])}" if facts["usd"] else ""
    sort = f"{facts['kind']:<6}  {facts['state']:<7}"
    return f"{facts['key']}  {sort}  {counted(facts['cases'], 'case')}: {verdicts}{calls}{cost}"

"""Files that a release wrote open whole, for ever. Nothing under `data/` may be edited or regenerated."""

import json
import re
import shutil
from pathlib import Path

import pytest

from digline.cli import main
from digline.load.forms import CHECK_TYPES
from digline.store.baselines import read_baseline, write_baseline
from tests.support.models import ModelServer, stay_on_loopback

DATA = Path(__file__).parent / "data"
SUITES = sorted(path.parent for path in DATA.glob("*/*/report.json"))
RED = ("failed", "error")
DECIDED = ("outcome", "change", "status", "score", "baseline_status", "baseline_score", "samples")


def unpack(project, folder):
    shutil.copytree(folder, project.path, dirs_exist_ok=True)
    (project.path / "stored").rename(project.path / ".digline")


@pytest.fixture(params=SUITES, ids=lambda path: f"{path.parent.name}-{path.name}")
def released(request, project, monkeypatch):
    """A frozen suite in `project`, and the report of its last run. No request may reach a model."""
    unpack(project, request.param)
    stay_on_loopback(monkeypatch)
    with ModelServer() as models:
        for name, value in {**models.environment, "DIGLINE_APP_URL": models.url}.items():
            monkeypatch.setenv(name, value)
        yield read_report(project)
        assert not models.requests


def keep_the_rule(project):
    """Takes the changelog's step for a suite that set nothing and is to be gated as it was."""
    (path,) = project.path.glob("suite.*")
    text = path.read_text(encoding="utf-8")
    if re.search(r"^ {0,4}samples ?=", text, re.MULTILINE):
        return
    if path.suffix == ".toml":
        project.edit(path.name, "[suite]\n", "[suite]\nsamples = 1\n")
    else:
        project.write(
            path.name, f"{text}\nimport dataclasses\nsuite = dataclasses.replace(suite, samples=1)\n"
        )


def read_report(project):
    return json.loads((project.path / "report.json").read_bytes())["suites"][0]


def rows(report, keys=DECIDED):
    """No release had the row `total_cost`."""
    kept = [row for row in report["rows"] if row["check"] != "total_cost"]
    return {(row["case"], row["check"]): [row[key] for key in keys] for row in kept}


def runs(project):
    return sorted(project.path.glob(".digline/*/runs/*/*/*.jsonl"))


def read_start(run):
    """A check that had a digest of its code must still have one, though that is now computed otherwise."""
    line = run.read_text().partition("\n")[0]
    return json.loads(re.sub(r'"code": ?"\w+"', '"code": "some"', line))["start"]


def known_part(then, now):
    """`now` without the keys that later releases added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: known_part(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [known_part(*pair) for pair in zip(then, now, strict=True)]
    return now


def test_the_stored_run_opens_with_the_same_outcomes_and_text(released, capsys):
    assert main(["compare", "--json"]) == {"failed": 1, "error": 2}[released["verdict"]]
    (opened,) = json.loads(capsys.readouterr().out)["suites"]
    everything = (*DECIDED, "reason", "metadata", "measured", "expected_calls", "movers")
    assert rows(opened, everything) == rows(released, everything)
    for key in ("cases", "spend", "config", "differences", "config_hash", "run_key", "baseline_key"):
        assert known_part(released[key], opened[key]) == released[key], key


def test_a_replay_makes_no_call_and_finds_the_same_outcomes_and_identities(released, project):
    keep_the_rule(project)
    project.run("--digline-replay", "--digline-report=report.json")
    replayed = read_report(project)
    assert rows(replayed) == rows(released)
    assert replayed["spend"]["target"]["calls"] == 0
    judged = [key for key, (status,) in rows(released, ["status"]).items() if status != "error"]
    reasons = rows(replayed, ["reason"])
    for key, (before,) in rows(released, ["reason"]).items():
        if key in judged:
            (now,) = reasons[key]
            # `ToolsCalled` has since gained this clause.
            assert (now and now.partition("; first difference: ")[0]) == before, key

    then, now = map(read_start, runs(project)[-2:])
    assert now["kind"] == "replay"
    assert known_part(then["outline"], now["outline"]) == then["outline"]


def test_a_replay_under_todays_default_has_the_same_red_rows_of_cases(released, project):
    def list_red(report):
        outcomes = rows(report, ["outcome"])
        return {key: outcome for key, (outcome,) in outcomes.items() if key[0] and outcome in RED}

    project.run("--digline-replay", "--digline-report=report.json")
    replayed = read_report(project)
    assert list_red(replayed) == list_red(released)
    assert rows(replayed)[None, "baseline"] == rows(released)[None, "baseline"]
    assert (replayed["config_hash"], replayed["spend"]["target"]["calls"]) == (released["config_hash"], 0)


def assert_same_but_for_code_digests(before, after):
    """A promotion records digests of code, files and requests, that `samples` was written, and `system`."""
    if after != before:
        before = write_baseline(read_baseline(before))  # In today's layout.
    if re.search(rb'"(code|samples_unset|target.system|judged)"', after):
        added = rb', "(?:files|judged)": {[^}]+}|, "code": "[^"]+"|,\s+"samples_unset": false|"format": \d+'
        added += rb'|,\s+"target.system": \[[^]]+]'
        added += rb'|  "promoted": \[{\n(?:.*\n)*?  }],\n'
        added += rb'| +"promoted": .+\n'  # Since it changes the file, it also leaves its run's figures.
        before, after = (re.sub(added, b"", text) for text in (before, after))
    assert after == before


def test_the_promoted_run_is_green_under_strict_and_promoting_it_again_changes_nothing(released, project):
    (baseline,) = project.path.glob(".digline/*/baselines/*/*.json")
    before, replay = baseline.read_bytes(), ("--digline-replay", f"--digline-run={runs(project)[0].stem}")
    if b'"false_alarms"' not in before:  # Such a suite may want more samples than a promotion takes.
        assert project.run("--digline-strict", *replay).status == 0
    keep_the_rule(project)
    assert project.promote(*replay).status == 0
    assert_same_but_for_code_digests(before, baseline.read_bytes())


@pytest.mark.parametrize(("release", "count"), [("459e54d", 26), ("f45df8d", 32)])
def test_a_release_is_covered_for_every_check_that_it_had(release, count):
    source = "".join(path.read_text(encoding="utf-8") for path in (DATA / release).glob("*/suite.py"))
    exported = json.loads((DATA / release / "exports.json").read_text())
    checks = [cls.__name__ for cls in CHECK_TYPES.values() if f"digline.{cls.__name__}" in exported]
    assert len(checks) == count
    assert [name for name in checks if f"{name}(" not in source] == []


@pytest.mark.parametrize("folder", sorted(DATA.glob("*/snapshot")), ids=lambda path: path.parent.name)
def test_a_snapshot_still_matches_and_is_written_alike(project, folder):
    shutil.copytree(folder, project.path, dirs_exist_ok=True)
    before = {path: json.loads(path.read_bytes()) for path in project.path.rglob("*.verdicts")}
    assert before
    assert project.run("-p", "syrupy").status == 0
    for path in before:
        path.unlink()
    project.run("-p", "syrupy", "--snapshot-update")
    for path, then in before.items():
        assert known_part(then, json.loads(path.read_bytes())) == then


def test_a_baseline_with_samples_and_special_cases_gates_a_live_run(project):
    unpack(project, DATA / "459e54d/samples")
    (baseline,) = project.path.glob(".digline/*/baselines/*/*.json")
    before = baseline.read_bytes()
    ran = project.run("--digline-strict")
    assert (ran.status, ran.rows("xfail")) == (0, ["storm::contains"])
    assert "0 worse, 0 better, 18 unchanged, 0 new" in ran.text
    project.promote()
    assert_same_but_for_code_digests(before, baseline.read_bytes())


def test_its_run_compares_and_replays_without_a_call(project, capsys):
    unpack(project, DATA / "459e54d/samples")
    assert main(["compare", "--strict", "--json"]) == 0
    (suite,) = json.loads(capsys.readouterr().out)["suites"]
    assert suite["cases"]["first-boat"]["answers"][1]["text"] == "Pier 4, più tardi."
    assert (suite["spend"]["target"]["calls"], suite["spend"]["judges"]["usd"]) == (10, 0.01)
    ran = project.run("--digline-replay", "--digline-strict", "--digline-max-calls=0")
    assert ran.status == 0
    assert "8 answers reused; 0 judge calls, 10 replies reused" in ran.text

"""Files that a released digline wrote must open, whole, for ever. Never regenerate `data/format-1`."""

import json
import shutil
from pathlib import Path

import pytest

from digline.cli import main

DATA = Path(__file__).parent / "data" / "format-1"


@pytest.fixture
def old(project):
    shutil.copytree(DATA, project.path, dirs_exist_ok=True)
    (project.path / "stored").rename(project.path / ".digline")
    return project


def test_the_baseline_still_gates_and_promoting_leaves_it_alone(old):
    (baseline,) = old.path.glob(".digline/*/baselines/*/*.json")
    before = baseline.read_bytes()
    ran = old.run("--digline-strict")
    assert (ran.status, ran.rows("xfail")) == (0, ["storm::contains"])
    assert "0 worse, 0 better, 17 unchanged, 0 new" in ran.text
    old.promote()
    assert baseline.read_bytes() == before


def test_the_run_still_compares_and_replays_without_a_call(old, capsys):
    assert main(["compare", "--strict", "--json"]) == 0
    (suite,) = json.loads(capsys.readouterr().out)["suites"]
    assert suite["cases"]["first-boat"]["answers"][1]["text"] == "Pier 4, più tardi."
    assert (suite["spend"]["target"]["calls"], suite["spend"]["judges"]["usd"]) == (10, 0.01)
    ran = old.run("--digline-replay", "--digline-strict", "--digline-max-calls=0")
    assert ran.status == 0
    assert "8 answers reused; 0 judge calls, 10 replies reused" in ran.text

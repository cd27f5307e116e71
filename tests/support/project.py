"""A tiny project, and real pytest runs on it.

`Project.suite` writes a Python suite whose target looks its answers up in `answers.json` and logs
each call, so a test changes "the application" with `Project.answer` and counts with `Ran.calls`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from digline.cli import main

ROOT = Path(__file__).parents[2]

DEFAULT_GATE = "# No setting chooses the gate."
"""Among a suite's `settings`, this keeps `choose_gate` from adding `samples`."""

_SUITE = """\
import json, time
from pathlib import Path

import pytest

from digline.cli import main
from digline.core import *
from digline.run import *

HERE = Path(__file__).parent


def log(line):
    with (HERE / "calls.log").open("a", errors="backslashreplace") as stream:
        stream.write(line + "\\n")


def look_up(case):
    log(case.id)
    # Seen to be written and not to be read, it is like a model's mood, and no file of the target.
    (HERE / "answers.json").open("a").close()
    with __import__("tokenize").open(HERE / "answers.json") as stream:
        answer = json.load(stream).get(case.id, "ok 0.9")
    if answer == "RAISE":
        raise RuntimeError("the application fell over")
    return Response(**answer) if isinstance(answer, dict) else answer


def judge(prompt):
    log("judge")
    score = prompt.rsplit("ok ", 1)[1].split()[0]
    return JudgeReply(float(score), f"it says {{score}}")


def rubric(threshold=0.5, tolerance=0.05, **more):
    return LlmRubric("Is it good?", **{{"judge": judge, **more}}, threshold=threshold, tolerance=tolerance)


{target}

suite = Suite(
    tenant={tenant!r}, environment="dev", name={name!r},
    assertions=[{checks}],
    cases={cases},
    {settings}
)
"""

HANGING = """
    def target(case):
        answer = look_up(case)
        time.sleep(600 if answer == "HANG" else 0)
        return answer
"""

_TOML = """\
[suite]
tenant = "acme"
environment = "dev"
name = "desk"
cases = "cases.json"
{settings}

[target]
type = "http"
url = "{url}"
output_path = "answer"
body = {{ id = "case.id" }}
{target}

[[assertions]]
type = "contains"
needle = "ok"
{more}
"""


def choose_gate(settings, one_sample):
    """Gives a suite one sample and the fixed rule, unless its settings are about noise."""
    if DEFAULT_GATE in settings or re.search("samples|min_agreement|false_alarms|never_noise", settings):
        return settings
    return one_sample + settings


@dataclass
class Ran:
    status: int
    text: str
    reported: list
    calls: list

    @property
    def outcomes(self):
        """By node id without the file."""
        return {nodeid.split("::", 1)[1]: outcome for nodeid, outcome in self.reported}

    def rows(self, *outcomes):
        return sorted(name for name, outcome in self.outcomes.items() if outcome in outcomes)

    @property
    def red(self):
        return self.rows("failed", "error")

    @property
    def asked(self):
        return sorted(call for call in self.calls if call != "judge")

    @property
    def suggested(self):
        """The arguments of the first pytest command that is suggested for accepting a failure."""
        return shlex.split(re.search(r"To accept .*:\n +pytest (.*)", self.text)[1])


class Project:
    def __init__(self, pytester, monkeypatch):
        self.pytester = pytester
        self.path = pytester.path
        for name in ("DIGLINE_ENV", "PYTEST_XDIST_WORKER", "TEAMCITY_VERSION"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setenv("PYTEST_PLUGINS", "digline.plugin,tests.support.recorder")
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.setenv("COLUMNS", "200")
        # A file rewritten within a second would be taken for its cached self.
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def edit(self, name, old, new):
        text = (self.path / name).read_text(encoding="utf-8")
        assert old in text
        (self.path / name).write_text(text.replace(old, new), encoding="utf-8")

    def suite(self, checks='Contains("ok")', cases="abc", settings="", target="", **names):
        """`cases` is Python source for a list, or else the cases' ids."""
        names = {"tenant": "acme", "name": "desk", "file": "suite.py", **names}
        if not str(cases).startswith("[Case"):
            cases = f"[Case(each, vars={{'q': 'about ' + each}}) for each in {list(cases)!r}]"
        target = textwrap.dedent(target) or "target = look_up"
        settings = choose_gate(settings, "samples=1, ")
        path = self.write(
            names["file"],
            _SUITE.format(checks=checks, cases=cases, settings=settings, target=target, **names),
        )
        if not (answers := path.with_name("answers.json")).exists():
            answers.write_text("{}")

    def accept_as_suggested(self, ran):
        """Runs the `digline promote` that a failure suggests, and returns its exit status."""
        return main(shlex.split(re.search(r"To accept .*:\n +digline (promote .*)", ran.text)[1]))

    def toml(self, url, cases="abc", settings="", target="", more=""):
        settings = choose_gate(settings, "samples = 1\n").rstrip("\n")
        self.write(
            "suite.toml", _TOML.format(url=url, settings=settings, target=target, more=textwrap.dedent(more))
        )
        self.write(
            "cases.json", json.dumps([each if isinstance(each, dict) else {"id": each} for each in cases])
        )

    def answer(self, answers=(), **more):
        self.write("answers.json", json.dumps({**dict(answers), **more}))

    def baseline(self, environment="dev", name="desk"):
        return self.path / ".digline" / "acme" / "baselines" / name / f"{environment}.json"

    def entries(self):
        """The baseline's `(status, score)` by `case::check`."""
        cases = json.loads(self.baseline().read_bytes())["cases"]
        return {
            f"{case}::{entry['check']}": (entry["status"], entry["score"])
            for case, held in sorted(cases.items())
            for entry in held.get("entries", ())
        }

    def runs(self):
        return sorted(self.path.glob(".digline/acme/runs/desk/*/*.jsonl"))

    def run(self, *arguments):
        """pytest, in this process."""
        return self._ran(self.pytester.runpytest_inprocess, arguments)

    def spawn(self, *arguments):
        """pytest, in a process of its own."""
        return self._ran(lambda *each: self.pytester.runpytest_subprocess(*each, timeout=120), arguments)

    def xdist(self, *arguments):
        return self.spawn("-p", "xdist", *arguments)

    def promote(self, *arguments):
        return self.run("--digline-promote", *arguments)

    def start(self, *arguments):
        """pytest, left running."""
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
        return subprocess.Popen(
            command, cwd=self.path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def calls(self):
        logs = sorted(self.path.rglob("calls.log"))
        return [line for log in logs for line in log.read_text().splitlines()]

    def _ran(self, run, arguments):
        outcomes = self.path / "outcomes.json"
        for stale in [outcomes, *self.path.rglob("calls.log")]:
            stale.unlink(missing_ok=True)
        result = run(*arguments)
        reported = json.loads(outcomes.read_text()) if outcomes.exists() else []
        text = os.linesep.join([*result.outlines, *result.errlines])
        return Ran(int(result.ret), text, reported, self.calls())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)

"""What each feature costs beside a green run: `python tests/bench/features.py [CASES ...]`.

One project goes through a team's week, and every step is a process of its own. The target and the judge
answer at once, so only digline and pytest are measured. `--keep FOLDER` leaves the projects, to profile.
"""

import argparse
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = """
import json, os, random
from collections import Counter
from pathlib import Path
from digline import load_cases
from digline.core import *
from digline.run import *

WORDS = "we will send refund parcel today sorry your order the a late invoice account please check".split()
asked = Counter()

def target(case, digline_env):
    number = int(case.id.split("-")[1])
    asked[digline_env, number] += 1
    noise = random.Random(f"{os.environ['STEP']} {digline_env} {number} {asked[digline_env, number]}")
    words = random.Random(number).choices(WORDS, k=250)
    kind = case.expected
    if number % 4 == 3:
        words[noise.randrange(250)] = noise.choice(["perhaps", "surely", "soon"])
    if number % 25 == 7 and noise.random() < 0.3:
        kind = "other"
    if "BROKEN" in os.environ and number % 20 == 0:
        kind, words[9] = "other", "whatever"
    if "BROKEN" in os.environ and number % 20 == 1:
        words[40:60] = ["reworded"] * 15
    return Response({"kind": kind, "reply": " ".join(words)}, cost_usd=noise.uniform(0.0019, 0.0021))

def judge(prompt):
    score = 0.2 if "whatever" in prompt else 0.8 if "perhaps" in prompt else 0.9
    return JudgeReply(score, "It is polite, and says what happens next.", cost_usd=0.0005)

suite = Suite(
    tenant="acme", environment="dev", environments=["mini"], name="desk", keep_answers=True,
    depends_on=["cases.jsonl"], cases=load_cases("cases.jsonl"),
    assertions=[
        Equals(name="sorted", at="kind"),
        Contains("refund", at="reply"),
        LlmRubric("Is helpful", judge, threshold=0.7, tolerance=0.05, name="helpful"),
        CostBudget(0.01, tolerance=0.1),
        Mean(over="helpful", threshold=0.7, tolerance=0.02, by_group=True),
        Classification(over="sorted", metric="macro_f1", threshold=0.5, tolerance=0.01),
    ],
)
"""
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "digline"]
DIGLINE = [sys.executable, "-m", "digline"]
BASELINE = ".digline/acme/baselines/desk/dev.json"


class Project:
    def __init__(self, folder, cases):
        self.folder, self.cases, self.costs = folder, cases, {}
        self.environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode")}
        self.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Other plugins would blur the ratios.
        for name in ("PYTHONDONTWRITEBYTECODE", "CI"):
            self.environment.pop(name, None)

    def time(self, title, command, exits=0, keys=""):
        """Records the command's processor seconds and peak memory, and returns its output."""
        with tempfile.TemporaryFile("w+") as typed, tempfile.TemporaryFile("w+") as output:
            typed.write(keys)
            typed.seek(0)
            environment = {**self.environment, "STEP": title}
            streams = {"stdin": typed, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, cwd=self.folder, env=environment, **streams)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            text = output.read()
        if process.returncode != exits:
            sys.exit(f"{title} exited with {process.returncode}:\n{text[-2000:]}")
        self.costs[title] = seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss
        print(f"{self.cases} cases, {title}: {seconds:.2f} s, {peak // 1024} MB", file=sys.stderr)
        return text

    def write_lines(self, name, records):
        (self.folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    def git(self, *arguments, check=True):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        subprocess.run(command, cwd=self.folder, check=check, capture_output=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "Work")


def write_inputs(project):
    count, kinds = project.cases, [f"kind{number}" for number in range(max(2, project.cases // 50))]
    cases = []
    for number in range(count):
        case = {"id": f"ticket-{number}", "vars": {"question": f"Where is order {number}?"}}
        cases.append(
            {**case, "expected": random.choice(kinds), "group": f"team{number * 10 // max(count, 40)}"}
        )
    project.write_lines("cases.jsonl", cases)
    log = ({"question": f"Why was I charged twice for order {number}?"} for number in range(10 * count))
    project.write_lines("log.jsonl", log)
    with (project.folder / "marks.csv").open("w", newline="") as file:
        marks = [
            [f"Order {n}?", "We are sorry. " * 80 + ("ok" if n % 5 else "whatever")] for n in range(count)
        ]
        rows = [[*mark, "pass" if number % 4 else "fail"] for number, mark in enumerate(marks)]
        csv.writer(file).writerows([["question", "output", "mark"], *rows])
    tests = [{"vars": case["vars"], "assert": [{"type": "contains", "value": case["id"]}]} for case in cases]
    promptfoo = {"prompts": ["Answer {{question}}"], "providers": ["openai:gpt-4.1"], "tests": tests}
    (project.folder / "old").mkdir()
    (project.folder / "old/promptfooconfig.json").write_text(json.dumps(promptfoo))
    (project.folder / "suite.py").write_text(SUITE)
    (project.folder / "pytest.ini").write_text("[pytest]\n")


def time_runs(project):
    project.git("init", "-b", "main")
    project.time("promotion", [*PYTEST, "--digline-promote"])
    project.commit()
    project.time("green run", PYTEST)
    project.time("`--digline-changed`", [*PYTEST, "--digline-changed=HEAD"])
    project.time("replay", [*PYTEST, "--digline-replay"])
    project.time("`--digline-compare`, two", [*PYTEST, "--digline-compare=dev,mini"])
    project.environment["BROKEN"] = "1"
    project.time("red run", PYTEST, exits=1)


def time_readers(project):
    for suffix in ("md", "json", "html"):
        project.time(f"`report`, .{suffix}", [*DIGLINE, "report", "-o", f"../report.{suffix}"])
    project.time("`compare`", [*DIGLINE, "compare"], exits=1)
    project.time("`explain`", [*DIGLINE, "explain"])
    project.time("`diff`", [*DIGLINE, "diff", "mini", "dev"])
    project.time("`list`", [*DIGLINE, "list"])


def time_accepting(project):
    """Two branches accept different rows of the red run, and are merged."""
    project.time("`review`, all", [*DIGLINE, "review"], keys="y" * 3 * project.cases)
    project.git("checkout", BASELINE)
    project.git("checkout", "-b", "other")
    project.time("`review`, held back", [*DIGLINE, "review", "--check", "sorted"], keys="an")
    project.git("checkout", BASELINE)
    project.time("`promote --check`", [*DIGLINE, "promote", "--run", "latest", "--check", "@answer"])
    project.commit()
    project.git("checkout", "main")
    key = json.loads(project.time("`list`", [*DIGLINE, "list", "--json"]))["baseline_key"]
    project.time("`promote`, whole", [*DIGLINE, "promote", "--run", "latest", "--replacing", key])
    baseline = project.folder / BASELINE
    baseline.write_text(baseline.read_text().replace("reworded", "rephrased"))
    project.commit()
    project.git("merge", "other", check=False)
    project.time("`resolve`", [*DIGLINE, "resolve"])
    for number in range(18):
        baseline.write_text(re.sub(r"rephrased\d*", f"rephrased{number}", baseline.read_text()))
        project.commit()
    project.time("`history`, 20 commits", [*DIGLINE, "history"])


def time_others(project):
    project.time("`audit`", [*DIGLINE, "audit", "--check", "helpful", "--marks", "marks.csv"])
    project.time("`add`, ten lines a case", [*DIGLINE, "add", "--from", "log.jsonl", "--keep", "question"])
    project.time("`import`", [*DIGLINE, "import", "old/promptfooconfig.json"])
    project.time("`schema`", [*DIGLINE, "schema"])
    project.time("`init`", [*DIGLINE, "init", "fresh"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, default=[8, 1000])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    projects = []
    with tempfile.TemporaryDirectory() as temporary:
        # The first pass only compiles the bytecode.
        for number, cases in enumerate([8, *arguments.cases]):
            random.seed(cases)
            project = Project((arguments.keep or Path(temporary)).resolve() / f"{number}-{cases}", cases)
            project.folder.mkdir(parents=True)
            for step in (write_inputs, time_runs, time_readers, time_accepting, time_others):
                step(project)
            projects.append(project)
    print("| Feature |", " | ".join(f"{cases:,} cases: time | Memory" for cases in arguments.cases), "|")
    print("|---" * (1 + 2 * len(arguments.cases)) + "|")
    for title in projects[0].costs:
        ratios = []
        for project in projects[1:]:
            for cost, green in zip(project.costs[title], project.costs["green run"], strict=True):
                ratios.append(f"{cost / green:.1f}")
        print(f"| {title} |", " | ".join(ratios), "|")


if __name__ == "__main__":
    main()

"""Times digline beside plain pytest and pydantic-evals, and prints the ratios.

    python tests/bench/speed.py [FILE] [--only WORK ...] [--rounds N] [--scale FRACTION]

Each tool gets its own virtual environment. A figure is the median wall time of whole
processes, with the sides run in turn so that they meet the same machine. Works that take
long are run once. A run with an ERROR, or with another exit status than expected, ends the benchmark.

digline runs at its defaults. Judge calls are counted on the recorded answers in FILE, a `.jsonl` file as
`noise_recorded.py` describes it, or else on made-up ones.
"""

import argparse
import contextlib
import heapq
import json
import math
import os
import platform
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import speed_works as works

ROOT = Path(__file__).parents[2]
PACKAGES = {"digline": [str(ROOT)], "plain": ["pytest"], "pydantic-evals": ["pydantic-evals", "httpx"]}
BY_CASE = "--digline-items=case"
# Bytecode is cached, as it is for a user.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}


@dataclass
class Side:
    folder: Path
    command: list
    status: int = 0
    seconds: float = 0
    peak_mb: float = 0

    def run(self):
        started = time.perf_counter()
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                self.command, cwd=self.folder, env=ENVIRONMENT, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            elapsed, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            output.seek(max(0, output.seek(0, os.SEEK_END) - 3000))
            end = output.read().decode(errors="replace")
        if process.returncode != self.status or re.search(r"\d errors? in [\d.]+s", end):
            sys.exit(f"{self.command} ended with status {process.returncode}:\n{end}")
        self.peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return elapsed


@dataclass
class Bench:
    environments: Path
    scratch: Path
    rounds: int
    scale: float
    recorded: Path | None

    def size(self, cases):
        return math.ceil(cases * self.scale)

    def python(self, tool):
        return str(self.environments / tool / "bin" / "python")

    def install(self):
        for tool, packages in PACKAGES.items():
            if not Path(self.python(tool)).exists():
                subprocess.run([sys.executable, "-m", "venv", self.environments / tool], check=True)
            subprocess.run(
                [self.python(tool), "-m", "pip", "install", "-qq", *packages], check=True, env=ENVIRONMENT
            )

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "project"

    def pytest(self, tool, folder, *flags):
        return Side(folder, [self.python(tool), "-m", "pytest", "-q", *flags])

    def gated(self, folder, *flags):
        """digline, with a baseline to compare with."""
        self.pytest("digline", folder, "--digline-promote", BY_CASE, "--digline-concurrency=128").run()
        return self.pytest("digline", folder, *flags)

    def at_fixed(self, folder, in_flight):
        return self.pytest("digline", folder, f"--digline-concurrency={in_flight}")

    def evals(self, cases, **how):
        return Side(
            works.pydantic_evals(self.folder(), cases, **how), [self.python("pydantic-evals"), "evaluate.py"]
        )

    def race(self, *sides, rounds=None):
        times = [[side.run() for side in sides] for _ in range(rounds or self.rounds)]
        for side, seconds in zip(sides, zip(*times, strict=True), strict=True):
            side.seconds = statistics.median(seconds)


def say(work, ratio, reach, ours, theirs):
    print(f"| {work} | {ratio} | {reach} | {ours:.2f} s | {theirs:.2f} s |", flush=True)


def versus(work, ours, theirs, reach):
    say(work, f"{ours.seconds / theirs.seconds:.2f}x", reach, ours.seconds, theirs.seconds)


@contextlib.contextmanager
def serving(latency, *flags):
    command = [sys.executable, Path(__file__).with_name("speed_server.py"), str(latency), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/"
        finally:
            server.kill()


def http(bench):
    with serving(0.25) as url:
        for cases, aim in ((200, "1.2x"), (10, "0.6x")):
            ours = bench.gated(works.http_suite(bench.folder(), url, bench.size(cases)))
            theirs = bench.evals(bench.size(cases), url=url)
            bench.race(ours, theirs)
            versus(f"{cases} x 5, 250 ms a call / pydantic-evals with no limit", ours, theirs, aim)


def limited(bench):
    for what, flag, settings in (
        ("429 above 8 in flight", "--refuse-above=8", (8, 9)),
        ("a queue above 24", "--queue-above=24", (24, 64)),
    ):
        with serving(0.25, flag) as url:
            ours = bench.pytest("digline", works.http_suite(bench.folder(), url, bench.size(200)))
            fixed = {in_flight: bench.at_fixed(ours.folder, in_flight) for in_flight in settings}
            bench.race(ours, *fixed.values(), rounds=1)
        best = min(fixed, key=lambda in_flight: fixed[in_flight].seconds)
        work = f"200 x 5, 250 ms a call, {what} / the best fixed setting, {best}"
        versus(work, ours, fixed[best], "1.25x, no ERROR")


def suites(bench):
    count = bench.size(20)
    with serving(1) as url:
        many = bench.gated(works.http_suites(bench.folder(), url, count, 8))
        one = bench.gated(works.http_suite(bench.folder(), url, count * 8))
        bench.race(many, one)
    versus("20 suites of 8 cases, 1 s a call / one suite of those 160", many, one, "1.25x")


def judged(bench):
    """Promotes the first recorded answer to each question, and counts the judge's calls on the later ones."""
    answers = works.read_answers(bench.recorded) if bench.recorded else works.make_up_answers()
    answers = answers[: bench.size(len(answers))]
    first, *later = zip(*answers, strict=True)
    side = bench.gated(works.judged_suite(bench.folder(), first))
    calls = 0
    for run in later:
        works.judged_suite(side.folder, run)
        side.run()
        calls += int((side.folder / "judge_calls.txt").read_text())
    cases = len(answers) * len(later)
    work = f"Judge calls on {bench.recorded.name if bench.recorded else 'made-up answers'} / one a case"
    print(f"| {work} | {calls / cases:.2f} | 0.25 | {calls:,} calls | {cases:,} calls |", flush=True)


def uneven(bench):
    dice = random.Random(1)
    delays = [dice.lognormvariate(math.log(0.25), 0.6) for _ in range(bench.size(500))]
    folder = works.python_suite(bench.folder(), works.UNEVEN, len(delays))
    (folder / "delays.json").write_text(json.dumps(delays))
    bench.pytest("digline", folder, "--digline-concurrency=16").run()
    free_at = [0.0] * 16
    for delay in delays:
        heapq.heapreplace(free_at, free_at[0] + delay)
    calls, ideal = sorted(json.loads((folder / "calls.json").read_text())), max(free_at)
    waited = busy_until = 0
    for start, end in calls:
        waited += max(0, end - max(start, busy_until))
        busy_until = max(busy_until, end)
    span = busy_until - calls[0][0]
    say(
        "500 x 5, log-normal latency, 16 in flight: waiting / an ideal pool",
        f"{waited / ideal:.2f}x",
        "1.15x",
        waited,
        ideal,
    )
    say("the same, first call to last", f"{span / ideal:.2f}x", "", span, ideal)


def instant(bench):
    cases = bench.size(2000)
    by_check = bench.gated(works.python_suite(bench.folder(), works.INSTANT, cases))
    by_case = bench.pytest("digline", by_check.folder, BY_CASE)
    plain_checks = bench.pytest("plain", works.plain_pytest(bench.folder(), cases))
    evals = bench.evals(cases)
    bench.race(by_check, plain_checks, by_case, evals)
    versus("2,000 x 5, instant / plain pytest, 10,000 items", by_check, plain_checks, "0.85x")
    versus("the same by case / pydantic-evals", by_case, evals, "0.6x")


def failing(bench):
    def regressed(rows, target, *, edited):
        cases, folder = bench.size(rows // 5), bench.folder()
        works.python_suite(folder, works.INSTANT, cases, prompt=works.long_prompt(edited=False))
        side = bench.gated(folder)
        works.python_suite(folder, target, cases, prompt=works.long_prompt(edited=edited))
        side.status = int(target == works.WRONG)
        return side

    few, many = (regressed(rows, works.WRONG, edited=False) for rows in (300, 3000))
    edited = regressed(3000, works.WRONG, edited=True)
    passing = regressed(3000, works.INSTANT, edited=False)
    bench.race(few, many, edited, passing)
    versus("3,000 failing rows / 300", many, few, "10x")
    versus("the same / the same rows passing", many, passing, "3x")
    versus("the same with an edited prompt of 2,000 lines / passing", edited, passing, "3x")


def large(bench):
    small, big = (
        bench.gated(works.python_suite(bench.folder(), works.INSTANT, bench.size(cases)), BY_CASE)
        for cases in (2000, 20000)
    )
    bench.race(small, big, rounds=1)
    per_case = f"{big.seconds / small.seconds / 10:.2f}x a case, {big.peak_mb:.0f} MB"
    say("20,000 x 5 by case / 2,000 x 5", per_case, "1.2x, 250 MB", big.seconds, small.seconds)
    one, twenty = (
        Side(
            copy_with_runs(big.folder, bench.folder(), runs),
            [bench.python("digline"), "-m", "digline", "list"],
        )
        for runs in (1, 20)
    )
    bench.race(one, twenty, rounds=1)
    versus("`digline list`, 20 runs of 20,000 cases / one such run", twenty, one, "1.5x")


def copy_with_runs(project, folder, runs):
    """Copies a project, with this many copies of its last run in place of its runs."""
    shutil.copytree(project, folder)
    last = max(folder.rglob("*.jsonl"))
    stored = list(last.parent.glob("????-*"))
    for path in (each for each in stored if each.name.startswith(last.stem)):
        for number in range(runs):
            shutil.copy2(path, path.with_name(f"{2000 + number}{path.name[4:]}"))  # Keys start with a year.
    for path in stored:
        path.unlink()
    return folder


def idle(bench):
    present = bench.pytest("digline", works.one_test(bench.folder()))
    absent = bench.pytest("digline", present.folder, "-p", "no:digline")
    bench.race(present, absent, rounds=bench.rounds * 8)
    versus("one test, no suite / the plugin turned off", present, absent, "1.03x")


def main():
    in_order = (http, limited, suites, instant, judged, uneven, failing, large, idle)
    all_works = {work.__name__: work for work in in_order}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, help="recorded answers")
    parser.add_argument("--only", nargs="+", choices=all_works, default=list(all_works))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1, help="a fraction of the cases, to try the works out"
    )
    parser.add_argument("--environments", type=Path, default=ROOT / ".tox" / "bench")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environments = arguments.environments.absolute()
        bench = Bench(environments, Path(scratch), arguments.rounds, arguments.scale, arguments.file)
        bench.install()
        print(
            f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
            f"{os.cpu_count()} cores\n"
        )
        print("| Work / compared with | Ratio | Aim | digline | The other |\n|---|---|---|---|---|")
        for name in arguments.only:
            all_works[name](bench)


if __name__ == "__main__":
    main()

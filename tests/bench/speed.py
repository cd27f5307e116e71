"""Times digline beside plain pytest and pydantic-evals, and prints the ratios.

    python tests/bench/speed.py [--only WORK ...] [--rounds N] [--scale FRACTION] [--environments FOLDER]

Each tool gets its own virtual environment. A figure is the median wall time of whole
processes, with the sides run in turn so that they meet the same machine. Works that take
long are run once. A run with an ERROR, or with another exit status than expected, ends the benchmark.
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
AUTO = "--digline-concurrency=auto"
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


def faster(work, ours, theirs, reach):
    say(work, f"{theirs.seconds / ours.seconds:.1f}x faster", reach, ours.seconds, theirs.seconds)


@contextlib.contextmanager
def serving(latency, *flags):
    command = [sys.executable, Path(__file__).with_name("speed_server.py"), str(latency), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/"
        finally:
            server.kill()


def slow(bench):
    with serving(2) as url:
        auto = bench.gated(works.http_suite(bench.folder(), url, bench.size(500)), AUTO)
        default = bench.pytest("digline", auto.folder)
        evals = bench.evals(bench.size(500), url=url, in_flight=32)
        bench.race(auto, default, evals, rounds=1)
    faster("500 x 5, HTTP, 2 s a call, `auto` / the default of 16", auto, default, "3.5x faster")
    versus("the same / pydantic-evals, 32 in flight", auto, evals, "under 0.6x")


def limited(bench):
    for what, flag, settings in (
        ("429 above 8 in flight", "--refuse-above=8", (8, 9)),
        ("a queue above 24", "--queue-above=24", (24, 32, 64)),
    ):
        with serving(0.5, flag) as url:
            auto = bench.pytest("digline", works.http_suite(bench.folder(), url, bench.size(500)), AUTO)
            fixed = {in_flight: bench.at_fixed(auto.folder, in_flight) for in_flight in settings}
            bench.race(auto, *fixed.values(), rounds=1)
        best, side = min(fixed.items(), key=lambda each: each[1].seconds)
        work = f"500 x 5, 500 ms a call, {what}, `auto` / the best fixed setting, {best}"
        versus(work, auto, side, "1.25x, no ERROR")


def http(bench):
    cases = bench.size(200)
    with serving(0.25) as url:
        auto = bench.gated(works.http_suite(bench.folder(), url, cases), AUTO)
        unlimited = bench.evals(cases, url=url)
        wide, evals = bench.at_fixed(auto.folder, 32), bench.evals(cases, url=url, in_flight=32)
        bench.race(auto, unlimited, wide, evals)
    versus("200 x 5, 250 ms a call, `auto` / pydantic-evals with no limit", auto, unlimited, "1.2x")
    versus("the same, both at 32 in flight", wide, evals, "under 1x")


def uneven(bench):
    dice = random.Random(1)
    delays = [dice.lognormvariate(math.log(0.25), 0.6) for _ in range(bench.size(1000))]
    folder = works.python_suite(bench.folder(), works.UNEVEN, len(delays))
    (folder / "delays.json").write_text(json.dumps(delays))
    bench.pytest("digline", folder).run()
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
        "1,000 x 5, log-normal latency: waiting / an ideal pool",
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
    plain_checks = bench.pytest("plain", works.plain_pytest(bench.folder(), cases, item_per_check=True))
    plain_cases = bench.pytest("plain", works.plain_pytest(bench.folder(), cases, item_per_check=False))
    evals = bench.evals(cases)
    bench.race(by_check, plain_checks, by_case, plain_cases, evals)
    versus("2,000 x 5, instant / plain pytest, 10,000 items", by_check, plain_checks, "0.85x")
    versus("the same by case / pydantic-evals", by_case, evals, "0.5x")
    versus("the same by case / plain pytest, 2,000 items", by_case, plain_cases, "1.5x")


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
    bench.race(one, twenty)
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
    bench.race(present, absent, rounds=bench.rounds * 12)
    versus("one test, no suite / the plugin turned off", present, absent, "1.03x")


def main():
    all_works = {work.__name__: work for work in (slow, limited, http, uneven, instant, failing, large, idle)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=all_works, default=list(all_works))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1, help="a fraction of the cases, to try the works out"
    )
    parser.add_argument("--environments", type=Path, default=ROOT / ".tox" / "bench")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.environments.absolute(), Path(scratch), arguments.rounds, arguments.scale)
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

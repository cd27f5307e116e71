"""Times digline beside plain pytest and pydantic-evals, and prints the ratios.

    python tests/bench/speed.py [--only WORK ...] [--rounds N] [--environments FOLDER]

Each tool gets its own virtual environment. A figure is the median wall time of whole
processes, with the sides run in turn so that they meet the same machine.
"""

import argparse
import contextlib
import heapq
import json
import math
import os
import platform
import random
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
    seconds: float = 0
    peak_mb: float = 0

    def run(self):
        started = time.perf_counter()
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                self.command, cwd=self.folder, env=ENVIRONMENT, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            elapsed, process.returncode = time.perf_counter() - started, status
            if status:
                output.seek(0)
                sys.exit(f"{self.command} failed:\n{output.read().decode()[-3000:]}")
        self.peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return elapsed


@dataclass
class Bench:
    environments: Path
    scratch: Path
    rounds: int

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
        self.pytest("digline", folder, "--digline-promote", BY_CASE).run()
        return self.pytest("digline", folder, *flags)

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
def slow_server():
    with subprocess.Popen([sys.executable, "-c", works.SERVER], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/"
        finally:
            server.kill()


def http(bench):
    with slow_server() as url:
        default = bench.gated(works.http_suite(bench.folder(), url, 200))
        wide = bench.pytest("digline", default.folder, "--digline-concurrency=32")
        serial = bench.pytest("digline", default.folder, "--digline-concurrency=1")
        evals = bench.evals(200, url=url, in_flight=32)
        bench.race(default, wide, evals)
        bench.race(serial, rounds=1)
    faster = f"{serial.seconds / default.seconds:.1f}x faster"
    say("200 x 5, HTTP, no flags / one at a time", faster, "9x faster", default.seconds, serial.seconds)
    versus("the same, 32 in flight / pydantic-evals", wide, evals, "under 1x")


def uneven(bench):
    dice = random.Random(1)
    delays = [dice.lognormvariate(math.log(0.25), 0.6) for _ in range(1000)]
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
    by_check = bench.gated(works.python_suite(bench.folder(), works.INSTANT, 2000))
    by_case = bench.pytest("digline", by_check.folder, BY_CASE)
    plain_checks = bench.pytest("plain", works.plain_pytest(bench.folder(), 2000, item_per_check=True))
    plain_cases = bench.pytest("plain", works.plain_pytest(bench.folder(), 2000, item_per_check=False))
    evals = bench.evals(2000)
    bench.race(by_check, plain_checks, by_case, plain_cases, evals)
    versus("2,000 x 5, instant / plain pytest, 10,000 items", by_check, plain_checks, "1.0x")
    versus("the same by case / pydantic-evals", by_case, evals, "under 1x")
    versus("the same by case / plain pytest, 2,000 items", by_case, plain_cases, "1.5x")


def large(bench):
    small, big = (
        bench.gated(works.python_suite(bench.folder(), works.INSTANT, n), BY_CASE) for n in (2000, 20000)
    )
    bench.race(small, big, rounds=min(bench.rounds, 3))
    per_case = f"{big.seconds / small.seconds / 10:.2f}x a case, {big.peak_mb:.0f} MB"
    say("20,000 x 5 by case / 2,000 x 5", per_case, "1.2x, 300 MB", big.seconds, small.seconds)


def idle(bench):
    present = bench.pytest("digline", works.one_test(bench.folder()))
    absent = bench.pytest("digline", present.folder, "-p", "no:digline")
    bench.race(present, absent, rounds=bench.rounds * 12)
    versus("one test, no suite / the plugin turned off", present, absent, "1.05x")


def main():
    all_works = {work.__name__: work for work in (http, uneven, instant, large, idle)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=all_works, default=list(all_works))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--environments", type=Path, default=ROOT / ".tox" / "bench")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.environments.absolute(), Path(scratch), arguments.rounds)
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

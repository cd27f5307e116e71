"""How often the gate is red: `python tests/bench/noise.py [FOLDER] [--only PATTERN] [--trials N]`.

It runs the made-up systems, and with a folder of recorded scores (see `noise_recorded.py`) those too. Every
trial takes a new system and promotes a new baseline. It exits with 1 if a target is missed.
"""

import argparse
import random
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean as mean

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.bench import noise_systems as systems
from tests.bench.noise_recorded import Recording, make_replay
from tests.bench.noise_world import (
    ACCURACY,
    GRADED,
    JUDGED,
    JUDGED_PASS_FAIL,
    MAJORITY,
    MEAN,
    PASS_FAIL,
    Team,
    World,
)


@dataclass(frozen=True)
class Line:
    title: str
    fall: float = 0.0
    cases: int | None = None
    """How many of the first cases fall. By default, all."""
    steady: bool = False
    """They are the first of those that passed every sample of the baseline."""
    watched: str | None = None
    """A row under `@run`. By default, any row."""
    accepted: bool = False
    """A run that saw the fall is accepted by replay, and the next one is measured."""
    least: float = 0.0
    most: float = 1.0
    most_calls: float = float("inf")
    bound: float | None = None
    """The most that any gate could catch. It is shown beside the target, and does not replace it."""


UNCHANGED = Line("nothing changed", most=0.05)
CHEAPLY_UNCHANGED = replace(UNCHANGED, most_calls=1.3)
THINLY_UNCHANGED = replace(UNCHANGED, most=0.25)
BREAKS = Line("one steady case now always fails", 1.0, 1, steady=True, least=0.99)
ALL_BREAK = Line("everything broke", 1.0, most_calls=2)
HALF = Line("one steady case now fails half its samples", 0.5, 1)
FIVE_HALF = Line("five steady cases now fail half their samples", 0.5, 5)
ACCEPTED = Line(
    "three cases broke and were accepted; nothing changed since", 1.0, 3, accepted=True, most=0.25
)
ONE_FALLS = Line("one case falls by 0.2", 0.2, 1)
FIVE_FALL = Line("five cases fall by 0.1", 0.1, 5)

MADE_UP = {
    "50 cases that fail 3%": (
        World(systems.nearly_steady, PASS_FAIL, 50),
        CHEAPLY_UNCHANGED,
        Line("they fail 10%", 0.07, least=0.5),
    ),
    "60 cases that fail 1%": (
        World(systems.seldom_failing, PASS_FAIL, 60),
        CHEAPLY_UNCHANGED,
        Line("they fail 10%", 0.09, least=0.85),
    ),
    "graded": (
        World(systems.graded, GRADED),
        UNCHANGED,
        ONE_FALLS,
        FIVE_FALL,
        Line("every case falls by 0.03", 0.03, least=0.95),
        replace(ACCEPTED, fall=0.4),
    ),
    "graded, 5 samples": (World(systems.graded, GRADED, samples=5), UNCHANGED, ONE_FALLS, FIVE_FALL),
    "graded, topped up to 20": (
        World(systems.graded, GRADED, baseline_samples=20),
        UNCHANGED,
        replace(ONE_FALLS, least=0.95),
        replace(FIVE_FALL, least=0.95),
    ),
    "graded, thin": (World(systems.graded, GRADED, thin=True), THINLY_UNCHANGED, BREAKS, ONE_FALLS),
    "graded, no tolerance": (World(systems.graded, replace(GRADED, tolerance=0), 30), UNCHANGED),
    "deterministic, thin": (
        World(systems.deterministic, GRADED, thin=True),
        replace(UNCHANGED, most=0, most_calls=1),
        Line("one case falls by 0.06", 0.06, 1, least=1),
    ),
    "pass/fail": (World(systems.pass_fail, PASS_FAIL), CHEAPLY_UNCHANGED, BREAKS, HALF, ACCEPTED),
    "pass/fail, 8 cases with 3 checks of their own": (
        World(systems.pass_fail, PASS_FAIL, 8, checks=3, own=True),
        CHEAPLY_UNCHANGED,
        BREAKS,
        ALL_BREAK,
    ),
    "graded, 10 cases": (World(systems.graded, GRADED, cases=10), UNCHANGED),
    "graded, 1,000 cases": (World(systems.graded, GRADED, cases=1000), UNCHANGED),
    "graded, 5 checks a case": (World(systems.graded, GRADED, 30, checks=5), UNCHANGED),
    "graded, skewed": (World(systems.skewed, GRADED), UNCHANGED),
    "graded, with a mean": (World(systems.graded, GRADED, aggregate=MEAN), UNCHANGED),
    "pass/fail, with an accuracy": (
        World(systems.pass_fail, MAJORITY, aggregate=ACCURACY, counted_only=True),
        UNCHANGED,
        Line("every pass rate falls by 0.1", 0.1),
        Line("two cases break", 1.0, 2),
    ),
    "graded, promoted 5 times": (World(systems.graded, GRADED, promotions=5), UNCHANGED),
    "pass rates from 0 to 1, strict": (World(systems.coin, PASS_FAIL, strict=True), UNCHANGED),
    "two scores, 300 cases": (World(systems.two_scores, GRADED, 300), UNCHANGED),
    "graded, breaking": (
        World(systems.breaking, GRADED),
        Line("one case scores 0 on four samples in five", 0.8, 1),
        Line("one case scores 0 on half its samples", 0.5, 1),
    ),
    # In these, the calls are the judge's.
    "judged, graded, answers mostly repeat": (
        World(systems.judged(systems.graded, 0.8), JUDGED),
        UNCHANGED,
        BREAKS,
        Line("every case falls by 0.03", 0.03, least=0.95),
    ),
    "judged, graded, answers always repeat": (World(systems.judged(systems.graded, 1), JUDGED), UNCHANGED),
    "judged, pass/fail, answers mostly repeat": (
        World(systems.judged(systems.pass_fail, 0.8), JUDGED_PASS_FAIL),
        UNCHANGED,
        BREAKS,
    ),
    "judged by a coin, answers repeat half the time, strict": (
        World(systems.judged(systems.coin, 0.5), JUDGED_PASS_FAIL, strict=True),
        UNCHANGED,
    ),
    # These strain the assumptions.
    "two kinds of answer": (World(systems.two_moods, GRADED), UNCHANGED),
    "a few very noisy cases": (World(systems.uneven, GRADED), UNCHANGED),
    "one erratic case": (World(systems.one_erratic, GRADED), UNCHANGED),
    "on the threshold": (World(systems.on_the_threshold, GRADED), UNCHANGED),
    "every case passes 16% of samples": (World(systems.mostly_failing, PASS_FAIL), UNCHANGED),
    "a five-point judge": (
        World(systems.five_point_judge, replace(GRADED, threshold=0.7, tolerance=0.1)),
        UNCHANGED,
    ),
    "a hard benchmark, by majority": (World(systems.hard_benchmark, MAJORITY), UNCHANGED),
}

SIZES = (8, 100, 1000)
BETTER = "GPT-4O-2024-05-13"
WORSE = "GPT-4-Turbo-2024-04-09"


def list_recorded(folder):
    """Yields the suites of each file, at each size."""
    for path in sorted(folder.glob("*.json*")):
        recording = Recording(path) if path.suffix == ".json" else None
        for cases in SIZES:
            name = f"{path.stem}, {cases:,} cases"
            if recording is None:
                world = World(make_replay(path, cases), PASS_FAIL, cases)
            else:
                model = BETTER if BETTER in recording.models else next(iter(recording.models))
                check = PASS_FAIL if recording.is_pass_fail else GRADED
                world = World(recording.make_system(model, cases), check, cases)
            yield name, (world, CHEAPLY_UNCHANGED, BREAKS, ALL_BREAK)
            yield f"{name}, thin", (replace(world, thin=True), THINLY_UNCHANGED, BREAKS)
            yield f"{name}, strict", (replace(world, strict=True), UNCHANGED)
            if recording is None:
                judged = World(make_replay(path, cases, judge_errs=0), JUDGED_PASS_FAIL, cases)
                yield f"{name}, judged", (judged, replace(UNCHANGED, most_calls=0.25), BREAKS)
                erring = replace(judged, system=make_replay(path, cases, judge_errs=0.05))
                yield f"{name}, judged wrongly one time in 20", (erring, UNCHANGED)
            if recording and WORSE in recording.models:
                swapped = replace(world, system=recording.make_system(model, cases, WORSE))
                bound = recording.bound_power(model, WORSE, cases) if cases == min(SIZES) else None
                yield f"{name}, another model", (swapped, Line(WORSE, 1.0, least=0.95, bound=bound))
        if recording and WORSE in recording.models:
            world = World(recording.make_system(model, 100, steady=5), PASS_FAIL, baseline_samples=20)
            lines = UNCHANGED, replace(HALF, least=0.39), replace(FIVE_HALF, least=0.93)
            yield f"{path.stem}, topped up to 20", (world, *lines)


def run_trial(team, line):
    """Returns whether the gate was red, and its calls a case. None if the line does not apply."""
    cases = team.list_steady_cases() if line.steady else list(team.config.cases)
    if not cases:
        return None
    falls = dict.fromkeys(cases[: line.cases], line.fall)
    if line.accepted:
        team.accept(team.sample(team.gate, falls))
    results = team.sample(team.gate, falls)
    red = any(row.is_red for row in team.decide(team.gate, results) if line.watched in (None, row.name))
    return red, team.calls


def simulate(name, suite, trials, seed):
    """Returns, for each line of a suite, the share of red runs and the calls a case."""
    world, *lines = suite
    rng, seen = random.Random(f"{seed} {name}"), {line: [] for line in lines}
    for _ in range(trials):
        team = Team(world, rng)
        for line in lines:
            if trial := run_trial(team, line):
                seen[line].append(trial)
    return {line: [mean(column) for column in zip(*seen[line], strict=True)] for line in lines}


def is_met(line, red, calls):
    return line.least <= red <= line.most and calls <= line.most_calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="recorded scores, one file a set")
    parser.add_argument("--only", default="", help="only the suites whose name matches this pattern")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", default="0")
    options, missed = parser.parse_args(), False
    suites = {**dict(list_recorded(options.folder) if options.folder else ()), **MADE_UP}
    print("| Suite | Change | Red | Calls a case | Target |\n|---|---|---|---|---|")
    for name, suite in suites.items():
        if not re.search(options.only, name):
            continue
        for line, (red, calls) in simulate(name, suite, options.trials, options.seed).items():
            targets = [f"≥ {line.least:.0%}"] if line.least else []
            if line.most < 1:
                targets.append(f"≤ {line.most:.0%}")
            if line.most_calls < float("inf"):
                targets.append(f"≤ {line.most_calls} calls")
            if not is_met(line, red, calls):
                targets.append("MISSED")
                missed = True
            if line.bound:
                targets.append(f"no gate can catch over {line.bound:.0%}")
            print(f"| {name} | {line.title} | {red:.1%} | {calls:.2f} | {', '.join(targets)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

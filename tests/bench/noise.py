"""How often the gate is red on simulated systems: `python tests/bench/noise.py [--trials N] [WORD]`.

Every trial draws a new system and promotes a new baseline. It exits with 1 if a target is missed.
"""

import argparse
import random
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.bench import noise_systems as systems
from tests.bench.noise_world import ACCURACY, GRADED, MEAN, PASS_FAIL, Team, World


@dataclass(frozen=True)
class Line:
    title: str
    fall: float = 0.0
    one_case: bool = False
    """Only the first case falls, and only its row is watched. Otherwise all fall."""
    watched: str | None = None
    """A row under `@run`; by default, any row."""
    least: float = 0.0
    most: float = 1.0
    most_calls: float = float("inf")


def unchanged(**targets):
    return Line("nothing changed", most=0.05, **targets)


BREAKS = Line("one steady case now always fails: its row", 1.0, one_case=True, least=0.99)

TABLE = {
    "graded": (
        World(systems.graded, GRADED),
        unchanged(most_calls=1.5),
        Line("one case falls by 0.2: its row", 0.2, one_case=True, least=0.93),
        Line("one case falls by 0.1: its row", 0.1, one_case=True),
        Line("every case falls by 0.03: the drift row", 0.03, watched="drift[score]", least=0.95),
    ),
    "pass/fail": (
        World(systems.pass_fail, PASS_FAIL),
        unchanged(most_calls=1.5),
        BREAKS,
        Line("one steady case now fails half its samples: its row", 0.5, one_case=True),
    ),
    "pass/fail, 1,000 cases": (World(systems.pass_fail, PASS_FAIL, cases=1000), unchanged(), BREAKS),
    "graded, 10 cases": (World(systems.graded, GRADED, cases=10), unchanged()),
    "graded, 1,000 cases": (World(systems.graded, GRADED, cases=1000), unchanged()),
    "graded, 5 checks a case": (World(systems.graded, GRADED, checks=5), unchanged()),
    "graded, skewed": (World(systems.skewed, GRADED), unchanged()),
    "graded, with a mean": (World(systems.graded, GRADED, aggregate=MEAN), unchanged()),
    "pass/fail, with an accuracy": (
        World(systems.pass_fail, PASS_FAIL, aggregate=ACCURACY),
        unchanged(),
        Line("every pass rate falls by 0.1: the accuracy row", 0.1, watched="accuracy"),
    ),
    "graded, promoted 5 times": (World(systems.graded, GRADED, promotions=5), unchanged()),
    "pass rates from 0 to 1, strict": (World(systems.coin, PASS_FAIL, strict=True), unchanged()),
    "graded, 3 samples": (
        World(systems.graded, GRADED, samples=3),
        unchanged(),
        Line("one case falls by 0.2: its row", 0.2, one_case=True),
    ),
    "two scores, 3 samples, 300 cases": (World(systems.two_scores, GRADED, 300, samples=3), unchanged()),
    "graded, breaking": (
        World(systems.breaking, GRADED),
        Line("one case scores 0 on four samples in five: its row", 0.8, one_case=True),
        Line("one case scores 0 on half its samples: its row", 0.5, one_case=True),
    ),
    # These strain the assumptions, and have no target: they show where the promise ends.
    "two kinds of answer": (World(systems.two_moods, GRADED), Line("nothing changed")),
    "a few very noisy cases": (World(systems.uneven, GRADED), Line("nothing changed")),
    "one erratic case": (World(systems.one_erratic, GRADED), Line("nothing changed")),
    "on the threshold, 3 samples": (
        World(systems.on_the_threshold, GRADED, samples=3),
        Line("nothing changed"),
    ),
    "every case passes 16% of samples": (World(systems.mostly_failing, PASS_FAIL), Line("nothing changed")),
}


def test(team, line):
    """Whether ours was red, its calls a case, and whether the noise floor and a fixed tolerance were."""
    watched = list(team.samplers)[:1] if line.one_case else team.samplers
    floor = any(team.is_red(team.floor_gate, row, line.fall) for row in watched)
    fixed = any(team.is_red_by_tolerance(row, line.fall) for row in watched)
    if line.one_case:
        return team.is_red(team.gate, watched[0], line.fall), 0, floor, fixed
    rows, results = team.run(team.gate, line.fall)
    calls = sum(max(len(now.samples) for now in result.checks.values()) for result in results.values())
    red = any(row.is_red for row in rows if line.watched in (None, row.name))
    return red, calls / len(results), floor, fixed


def simulate(name, tests, seed):
    """Each line of a world, with the means of what `trial` gives."""
    world, *lines = TABLE[name]
    rng, seen = random.Random(f"{seed} {name}"), {line: [] for line in lines}
    for _ in range(tests):
        team = Team(world, rng)
        for line in lines:
            seen[line].append(test(team, line))
    return {line: [sum(column) / tests for column in zip(*seen[line], strict=True)] for line in lines}


def target_of(line):
    red = f"≥ {line.least:.0%}" if line.least else f"≤ {line.most:.0%}" if line.most < 1 else ""
    return red + (f", ≤ {line.most_calls} calls" if line.most_calls < float("inf") else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only the suites whose name holds this")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", default="0")
    options, missed = parser.parse_args(), False
    print("| Suite | Change | Red | Calls a case | Target | Noise floor alone | Fixed tolerance |")
    print("|---|---|---|---|---|---|---|")
    for name in (name for name in TABLE if options.word in name):
        for line, (red, calls, floor, fixed) in simulate(name, options.tests, options.seed).items():
            is_met = line.least <= red <= line.most and calls <= line.most_calls
            missed |= not is_met
            target = target_of(line) + ("" if is_met else " MISSED")
            ours = f"{red:.1%} | {f'{calls:.2f}' if calls else ''}"
            print(f"| {name} | {line.title} | {ours} | {target} | {floor:.1%} | {fixed:.1%} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

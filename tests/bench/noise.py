"""How often the gate is red: `python tests/bench/noise.py [FOLDER] [--only WORDS] [--trials N]`.

It runs the made-up systems, and with a folder of recorded scores (see `noise_recorded.py`) those too. Every
trial takes a new system and promotes a new baseline. It exits with 1 if a target is missed.
"""

import argparse
import itertools
import multiprocessing
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.bench import noise_systems as systems
from tests.bench.noise_recorded import Recording
from tests.bench.noise_world import ACCURACY, GRADED, MEAN, PASS_FAIL, Team, World, measure


@dataclass(frozen=True)
class Line:
    title: str
    fall: float = 0.0
    cases: int | None = None
    """How many of the first cases fall. By default, all."""
    watched: str | None = None
    """`own` for the first case's row, or a row under `@run`. By default, any row."""
    accepted: bool = False
    """A run that saw the fall is accepted by replay, and the next one is measured."""
    least: float = 0.0
    most: float = 1.0
    most_calls: float = float("inf")


UNCHANGED = Line("nothing changed", most=0.05)
BREAKS = Line("one steady case now always fails: its row", 1.0, 1, "own", least=0.99)
HALF = Line("one steady case now fails half its samples", 0.5, 1)
FIVE_HALF = Line("five steady cases now fail half their samples", 0.5, 5)
ACCEPTED = Line(
    "three cases broke and were accepted by replay; nothing changed since", 1.0, 3, accepted=True, most=0.05
)
ONE_FALLS = Line("one case falls by 0.2: its row", 0.2, 1, "own")

MADE_UP = {
    "graded": (
        World(systems.graded, GRADED),
        replace(UNCHANGED, most_calls=1.5),
        replace(ONE_FALLS, least=0.93),
        Line("one case falls by 0.1: its row", 0.1, 1, "own"),
        Line("five cases fall by 0.1", 0.1, 5),
        Line("every case falls by 0.03: the drift row", 0.03, watched="drift[score]", least=0.95),
        replace(ACCEPTED, fall=0.4),
    ),
    "pass/fail": (
        World(systems.pass_fail, PASS_FAIL),
        replace(UNCHANGED, most_calls=1.5),
        BREAKS,
        HALF,
        ACCEPTED,
    ),
    "pass/fail, 1,000 cases": (World(systems.pass_fail, PASS_FAIL, cases=1000), UNCHANGED, BREAKS),
    "pass/fail, 1,000 cases, 3 samples": (
        World(systems.pass_fail, PASS_FAIL, cases=1000, samples=3),
        UNCHANGED,
        BREAKS,
    ),
    "graded, 10 cases": (World(systems.graded, GRADED, cases=10), UNCHANGED),
    "graded, 1,000 cases": (World(systems.graded, GRADED, cases=1000), UNCHANGED),
    "graded, 5 checks a case": (World(systems.graded, GRADED, checks=5), UNCHANGED),
    "graded, skewed": (World(systems.skewed, GRADED), UNCHANGED),
    "graded, with a mean": (World(systems.graded, GRADED, aggregate=MEAN), UNCHANGED),
    "pass/fail, with an accuracy": (
        World(systems.pass_fail, PASS_FAIL, aggregate=ACCURACY),
        UNCHANGED,
        Line("every pass rate falls by 0.1: the accuracy row", 0.1, watched="accuracy"),
    ),
    "graded, promoted 5 times": (World(systems.graded, GRADED, promotions=5), UNCHANGED),
    "pass rates from 0 to 1, strict": (World(systems.coin, PASS_FAIL, strict=True), UNCHANGED),
    "graded, 3 samples": (World(systems.graded, GRADED, samples=3), UNCHANGED, ONE_FALLS),
    "two scores, 3 samples, 300 cases": (World(systems.two_scores, GRADED, 300, samples=3), UNCHANGED),
    "graded, breaking": (
        World(systems.breaking, GRADED),
        Line("one case scores 0 on four samples in five: its row", 0.8, 1, "own"),
        Line("one case scores 0 on half its samples: its row", 0.5, 1, "own"),
    ),
    # These strain the assumptions.
    "two kinds of answer": (World(systems.two_moods, GRADED), UNCHANGED),
    "a few very noisy cases": (World(systems.uneven, GRADED), UNCHANGED),
    "one erratic case": (World(systems.one_erratic, GRADED), UNCHANGED),
    "on the threshold, 3 samples": (World(systems.on_the_threshold, GRADED, samples=3), UNCHANGED),
    "every case passes 16% of samples": (World(systems.mostly_failing, PASS_FAIL), UNCHANGED),
    "every case passes 97% of samples": (World(systems.nearly_steady, PASS_FAIL), UNCHANGED),
    **{
        f"{title}, {samples} samples{', topped up to 20' if most else ''}": (
            World(system, check, samples=samples, baseline_samples=most),
            UNCHANGED,
        )
        for title, system, check in (
            ("a five-point judge", systems.five_point_judge, replace(GRADED, threshold=0.7, tolerance=0.1)),
            ("a hard benchmark", systems.hard_benchmark, PASS_FAIL),
        )
        for samples, most in ((3, None), (5, None), (5, 20))
    },
}


def list_recorded(folder):
    """Yields the suites of each file, for its first model."""
    for path in sorted(folder.glob("*.json")):
        recording = Recording(path)
        model = next(
            (each for each in recording.models if each.startswith("GPT-4O")), next(iter(recording.models))
        )
        system, cases = recording.make_system(model)
        for most, samples, is_strict in itertools.product((None, 20), (3, 5), (True, False)):
            if recording.is_pass_fail:
                check = replace(PASS_FAIL, threshold=1.0 if is_strict else f"{samples // 2 + 1}/{samples}")
            else:
                check = replace(GRADED, threshold=0.7 if is_strict else 0.3, tolerance=0.1)
            world = World(system, check, cases, samples=samples, baseline_samples=most)
            name = f"{recording.name}, {samples} samples, threshold {check.threshold:.2g}"
            yield (
                name + (", topped up to 20" if most else ""),
                (world, replace(UNCHANGED, most_calls=float("inf") if most else 1.35)),
            )
            if worse := next((each for each in recording.models if each == "GPT-4-Turbo-2024-04-09"), None):
                steady = replace(world, system=recording.make_system(model, steady=5)[0])
                lines = (
                    (replace(HALF, least=0.3), replace(FIVE_HALF, least=0.8))
                    if most
                    else (BREAKS, HALF, FIVE_HALF, ACCEPTED)
                )
                yield f"{name}{', topped up to 20' if most else ''}: falls", (steady, *lines)
                if not most:
                    swapped = replace(world, system=recording.make_system(model, worse)[0])
                    yield (
                        f"{name}: another model",
                        (swapped, Line(f"{worse} in place of {model}", 1.0, least=0.95)),
                    )


def run_trial(team, line):
    """Returns whether the gate was red, its calls a case, and whether a suite with no setting would have been
    red.
    """
    falls = dict.fromkeys(list(team.config.cases)[: line.cases], line.fall)
    if line.watched == "own":
        (case, check), sample = next(iter(team.samplers.items()))
        return (
            team.gate.case_row(case, check, measure(team.gate, case, check, sample, line.fall)).is_red,
            0,
            0,
        )
    if line.accepted:
        team.accept(team.sample(team.gate, falls))
    results = team.sample(team.gate, falls)
    calls = sum(max(len(now.samples) for now in result.checks.values()) for result in results.values())
    red = any(row.is_red for row in team.decide(team.gate, results) if line.watched in (None, row.name))
    return red, calls / len(results), not line.fall and team.is_red_without_false_alarms(falls)


def simulate(name, suite, trials, seed):
    """Returns, for each line of a suite, the means of what `run_trial` gives."""
    world, *lines = suite
    rng, seen = random.Random(f"{seed} {name}"), {line: [] for line in lines}
    for _ in range(trials):
        team = Team(world, rng)
        for line in lines:
            seen[line].append(run_trial(team, line))
    return {line: [sum(column) / trials for column in zip(*seen[line], strict=True)] for line in lines}


def list_suites(folder):
    return {**dict(list_recorded(folder) if folder else ()), **MADE_UP}


def format_lines(job):
    """Runs in a process of its own, which builds the suite again."""
    name, options = job
    found = []
    for line, (red, calls, plain) in simulate(
        name, list_suites(options.folder)[name], options.trials, options.seed
    ).items():
        target = f"≥ {line.least:.0%}" if line.least else f"≤ {line.most:.0%}" if line.most < 1 else ""
        target += f", ≤ {line.most_calls} calls" if line.most_calls < float("inf") else ""
        target += "" if line.least <= red <= line.most and calls <= line.most_calls else " MISSED"
        cells = (
            name,
            line.title,
            f"{red:.1%}",
            f"{calls:.2f}" if calls else "",
            target,
            "" if line.fall else f"{plain:.1%}",
        )
        found.append(f"| {' | '.join(cells)} |")
    return "\n".join(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="recorded scores, one JSON file a set")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="only the suites whose name holds one of these"
    )
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", default="0")
    options, missed = parser.parse_args(), False
    names = [name for name in list_suites(options.folder) if any(word in name for word in options.only)]
    print("| Suite | Change | Red | Calls a case | Target | Red with no setting |\n|---|---|---|---|---|---|")
    with multiprocessing.Pool() as pool:
        for text in pool.imap(format_lines, [(name, options) for name in names]):
            print(text, flush=True)
            missed |= "MISSED" in text
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

"""The benchmark's shortcut is the engine's fold, and a few of its trials stay within bounds."""

import random

import pytest
from msgspec import structs

from digline.gate.stats import mean
from tests.bench import noise_systems as systems
from tests.bench.noise import MADE_UP, is_met, simulate
from tests.bench.noise_world import GRADED, Team, World, run_stages
from tests.support.gating import PROMISED, Run, names, promote, suite_of


@pytest.mark.parametrize("promoting", [False, True])
@pytest.mark.parametrize("fall", [0, 0.2])
@pytest.mark.parametrize("system", [systems.skewed, systems.coin])
def test_the_shortcut_takes_the_engines_samples_and_gives_its_results(system, fall, promoting):
    rng, suite = random.Random(1), suite_of(names(30), **PROMISED)
    samplers = {case: system(rng, index) for index, case in enumerate(names(30))}
    before = {case: [sample() for _ in range(5)] for case, sample in samplers.items()}
    now = {case: [sample(fall) for _ in range(100)] for case, sample in samplers.items()}
    run = Run(suite, now, promote(suite, before), promote=promoting)
    [check] = run.config.checks
    shortcut = run_stages(run.gate, {(case, check): iter(scores).__next__ for case, scores in now.items()})
    for case, result in run.results.items():
        engines = structs.replace(result.checks[check.key], reason="", metadata={}, shown_sample=0)
        assert shortcut[case].checks[check.key] == engines


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("pass/fail, 8 cases with 3 checks of their own", 40),
        ("graded, 10 cases", 100),
        ("deterministic, thin", 3),
        ("judged, graded, answers mostly repeat", 5),
    ],
)
def test_a_few_seeded_trials_meet_their_targets(name, trials):
    for line, (red, calls) in simulate(name, MADE_UP[name], trials, seed=0).items():
        assert is_met(line, red, calls), (line.title, red, calls)


def test_a_broad_and_moderate_fall_is_mostly_caught():
    world, _, falls = MADE_UP["60 cases that fail 1%"]
    [(red, _)] = simulate("broad", (world, falls), trials=40, seed=0).values()
    assert red >= 0.8


def test_promoting_an_unchanged_noisy_system_again_and_again_does_not_creep():
    def level(promotions):
        world = World(systems.graded, GRADED, cases=200, promotions=promotions, samples=5)
        entries = Team(world, random.Random(2)).baseline.entries
        return mean([entry.score for by_check in entries.values() for entry in by_check.values()])

    assert level(20) == pytest.approx(level(1), abs=0.006)

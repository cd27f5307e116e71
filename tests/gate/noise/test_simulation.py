"""The benchmark's shortcut is the engine's fold, and a few of its trials stay within bounds."""

import random

import pytest
from msgspec import structs

from digline.gate.stats import mean
from tests.bench import noise_systems as systems
from tests.bench.noise import MADE_UP, simulate
from tests.bench.noise_world import GRADED, Team, World, measure
from tests.support.gating import PROMISED, Run, names, promote, suite_of


@pytest.mark.parametrize("promoting", [False, True])
@pytest.mark.parametrize("system", [systems.skewed, systems.coin])
def test_the_shortcut_takes_the_engines_samples_and_gives_its_measures(system, promoting):
    rng, suite = random.Random(1), suite_of(names(30), **PROMISED)
    samples = {case: system(rng, index) for index, case in enumerate(names(30))}
    before, now = (
        {case: [sample(fall) for _ in range(15)] for case, sample in samples.items()} for fall in (0, 0.2)
    )
    run = Run(suite, now, promote(suite, before), promote=promoting)
    [check] = run.config.checks
    for case, result in run.results.items():
        shortcut = measure(run.gate, case, check, lambda fall, case=case: now[case].pop(0))
        assert shortcut == structs.replace(result.checks[check.key], reason="", metadata={}, shown_sample=0)
    assert len(set(run.calls.values())) == 1 if promoting else {1, 15} < set(run.calls.values())


def test_a_small_noisy_suite_is_rarely_red_where_a_fixed_tolerance_often_is():
    [(red, _, fixed)] = simulate("small", MADE_UP["graded, 10 cases"], trials=200, seed=0).values()
    assert red <= 0.05 < 0.3 < fixed


def test_promoting_an_unchanged_noisy_system_again_and_again_does_not_creep():
    def level(promotions):
        team = Team(World(systems.graded, GRADED, cases=200, promotions=promotions), random.Random(2))
        return mean([entry.score for entries in team.baseline.entries.values() for entry in entries.values()])

    assert level(20) == pytest.approx(level(1), abs=0.006)

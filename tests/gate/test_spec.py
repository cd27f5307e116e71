import re

import pytest

from digline.core import Contains, CostBudget, IsJson, Mean
from digline.gate.gate import Gate
from digline.run import Case
from tests.support.gating import PROMISED, SAMPLED, Quality, Run, suite_of

PIER = Contains("pier")


def config_hash(suite, **settings):
    return Run(suite, {}, **settings).spec.info.config_hash


def test_config_hash_is_not_over_cases_order_or_prompts():
    plain = config_hash(suite_of("ab", Quality(), PIER))
    assert re.fullmatch("[0-9a-f]{16}", plain)
    assert config_hash(suite_of("xyz", PIER, Quality()), artifacts={"prompt.md": "Be brief"}) == plain


def test_config_hash_is_not_over_the_groups_that_cases_name():
    mean = Mean("quality", 0.5, 0.1, by_group=True)
    assert len({config_hash(suite_of([Case("a", group=group)], Quality(), mean)) for group in "xy"}) == 1


def test_config_hash_is_over_identities_limits_and_sampling():
    suites = [
        suite_of(),
        suite_of("a", Quality(edition=2)),
        suite_of("a", Quality(threshold=0.6)),
        suite_of("a", Quality(tolerance=0.1)),
        suite_of("a", Quality(), Mean("quality", 0.5, 0.1)),
        suite_of("a", CostBudget(1, 0.1)),
        suite_of("a", CostBudget(2, 0.1)),
        suite_of(**SAMPLED),
        suite_of(samples=5, min_agreement="4/5"),
        suite_of(samples=10, min_agreement="4/5"),
    ]
    assert len(set(map(config_hash, suites))) == len(suites)


@pytest.mark.parametrize(
    ("one", "same"),
    [(CostBudget(8, 0.1), CostBudget(8.0, "1/10")), (Quality(threshold="2/3"), Quality(threshold=0.666667))],
)
def test_config_hash_is_the_same_however_a_number_is_written(one, same):
    assert config_hash(suite_of("a", one)) == config_hash(suite_of("a", same))


def test_rows_keep_their_declared_order_and_are_told_apart():
    cases = [Case("b", group="west", assertions=[PIER]), Case("a", group="east", without=["is_json"])]
    checks = PIER, IsJson(), PIER, Mean("is_json", 0.5, 0.1, by_group=True)
    assert list(Run(suite_of(cases, *checks, **PROMISED), {}).rows) == [
        *("b::contains", "b::is_json", "b::contains-2", "b::contains-3", "a::contains", "a::contains-2"),
        *("@run::mean", "@run::mean[group=west]"),
        *(
            "@run::drift[contains]",
            "@run::drift[is_json]",
            "@run::drift[contains-2]",
            "@run::drift",
            "@run::baseline",
        ),
    ]


def test_a_run_wide_row_needs_only_the_cases_that_it_counts():
    cases = [Case("a", group="x"), "b", Case("c", canary=True), Case("d", suspended="storm")]
    config = Run(suite_of(cases, Quality(), Mean("quality", 0.5, 0.1, by_group=True), **PROMISED), {}).config
    needs = {name: list(row.inputs()) for name, row in Gate(config).run_rows.items()}
    assert needs == {"mean": ["a", "b"], "mean[group=x]": ["a"], "drift[quality]": ["a", "b"], "baseline": []}

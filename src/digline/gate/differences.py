"""Finds what changed under test since a baseline: prompts, the target's settings and list prices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from digline.gate.baseline import Baseline
from digline.gate.spec import GateConfig
from digline.run.results import CaseResult, get_reported_config
from digline.run.target import Scalar

DifferenceKind = Literal["artifact", "config", "list_price"]
_Table = Mapping[str, Scalar]


@dataclass(frozen=True, slots=True)
class Difference:
    """Something under test that changed since the baseline. It explains failures, and gates nothing."""

    kind: DifferenceKind
    name: str
    before: str | None
    now: str | None
    withheld: bool = False


def list_run_differences(
    baseline: Baseline | None, config: GateConfig, results: Mapping[str, CaseResult]
) -> tuple[Difference, ...]:
    """Returns what changed between the baseline and the run that gave these results."""
    if baseline is None:
        return ()
    return tuple(find_differences(baseline, config, *get_reported_config(results)))


def find_differences(
    baseline: Baseline, config: GateConfig, reported: _Table, rates: _Table
) -> Iterator[Difference]:
    """Yields the prompts, target settings and list prices that are not as the baseline has them."""
    yield from _compare_tables("artifact", baseline.config.artifacts, config.artifacts)
    # With no answer in hand, nothing is known of what the target would have reported.
    before = {**baseline.config.target_config, **(baseline.reported_config if reported else {})}
    now = {**config.target_config, **reported}
    yield from _compare_tables("config", before, now)
    same_model = before.get("model") == now.get("model")
    if same_model and baseline.rates.get("pricing") == rates.get("pricing") == "list":
        yield from _compare_tables("list_price", baseline.rates, rates)


def _compare_tables(kind: DifferenceKind, before: _Table, now: _Table) -> Iterator[Difference]:
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            texts = [None if side.get(name) is None else str(side[name]) for side in (before, now)]
            yield Difference(kind, name, texts[0], texts[1])

"""How many values of each field matched: what `Fields` records, and the reports add up."""

from collections.abc import Mapping, Sequence
from typing import Any

from digline.core.fields import is_amount

FIELD_COUNTS = "field_counts"
"""The metadata key. It holds `[matched, total]` by the field's name, and never a field's value."""

FieldCounts = Mapping[str, Sequence[float]]


def get_field_counts(metadata: Mapping[str, Any]) -> FieldCounts:
    """Returns the counts, or none if a custom check keeps something else under their key."""
    counts = metadata.get(FIELD_COUNTS)
    return counts if isinstance(counts, dict) and all(map(_is_count, counts.values())) else {}


def _is_count(pair: object) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(map(is_amount, pair)) and pair[1] > 0


def sum_field_counts(tables: Sequence[FieldCounts]) -> FieldCounts:
    sums: dict[str, list[float]] = {}
    for table in tables:
        for name, (matched, total) in table.items():
            pair = sums.setdefault(name, [0, 0])
            pair[0] += matched
            pair[1] += total
    return sums


def average_field_counts(samples: Sequence[Mapping[str, Any]]) -> dict[str, FieldCounts]:
    """Returns the metadata for the mean of some samples, so that a case weighs the same however many."""
    sums = sum_field_counts([get_field_counts(metadata) for metadata in samples])
    means = {name: [count / len(samples) for count in pair] for name, pair in sums.items()}
    return {FIELD_COUNTS: means} if means else {}

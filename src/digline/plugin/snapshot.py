"""Verdicts as syrupy snapshots: a score may not fall by more than its tolerance."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import pytest
from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.single_file import SingleFileSnapshotExtension

from digline.core.fields import is_number
from digline.core.verdict import Verdict, at_least
from digline.core.wording import describe, make_unique
from digline.gate.rows import format_score
from digline.plugin import compat
from digline.report.text import to_one_line
from digline.store.format import SNAPSHOT, SnapshotEntry

_BOUNDS = ("max_usd", "max_ms", "minimum", "maximum")


def _refuse(message: str) -> NoReturn:
    # syrupy would show any other exception with its traceback.
    pytest.fail(to_one_line(message), pytrace=False)


def _name_verdicts(data: object, prefix: str = "") -> Iterator[tuple[str, Verdict]]:
    if isinstance(data, Verdict):
        yield prefix + data.name, data
    elif isinstance(data, Mapping):
        for key, each in data.items():
            yield from _name_verdicts(each, f"{prefix}{key}::")
    elif isinstance(data, list | tuple):
        for each in data:
            yield from _name_verdicts(each, prefix)
    else:
        _refuse(f"`digline_snapshot` takes a verdict, or lists and mappings of them, not {describe(data)}.")


def _to_entries(data: object) -> dict[str, SnapshotEntry]:
    entries: dict[str, SnapshotEntry] = {}
    for name, verdict in _name_verdicts(data):
        if verdict.status == "error" or verdict.score.score is None:
            _refuse(f"`{name}` could not be judged, so it is neither compared nor recorded: {verdict.reason}")
        key, score = make_unique(name, entries), verdict.score.score
        bounds = {bound: value for bound in _BOUNDS if is_number(value := verdict.score.metadata.get(bound))}
        entries[key] = SnapshotEntry(verdict.status, score, verdict.threshold, verdict.tolerance, bounds)
    if not entries:
        _refuse("`digline_snapshot` was given no verdict, so it could never fail.")
    return entries


def _parse(text: Any) -> Mapping[str, SnapshotEntry]:
    try:
        entries: Mapping[str, SnapshotEntry] = SNAPSHOT.read(json.loads(text))
    except ValueError:
        return {}  # Absent or damaged: every verdict is then new, and an update rewrites it.
    return entries


class VerdictSnapshots(SingleFileSnapshotExtension):
    file_extension = "verdicts"
    records_gains = False

    def serialize(self, data: Any, **_: Any) -> str:
        return json.dumps(SNAPSHOT.write(dict(sorted(_to_entries(data).items()))), indent=2) + "\n"

    def matches(self, *, serialized_data: Any, snapshot_data: Any) -> bool:
        return not any(self.diff_lines(serialized_data, snapshot_data))

    def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
        now, before = _parse(serialized_data), _parse(snapshot_data)
        for name in sorted(now.keys() | before.keys()):
            if objection := self._compare(before.get(name), now.get(name)):
                yield to_one_line(f"{name}: {objection}")

    def _compare(self, before: SnapshotEntry | None, now: SnapshotEntry | None) -> str | None:
        if before is None or now is None:
            return "is not in the snapshot" if before is None else "is in the snapshot, and was not judged"
        if now.threshold < before.threshold or now.tolerance > before.tolerance:
            return "its threshold was lowered or its tolerance widened"
        if now.bounds != before.bounds:
            return f"its limits changed from {before.bounds} to {now.bounds}"
        moved = now.status != before.status or not at_least(now.tolerance, abs(now.score - before.score))
        worse = now.score < before.score or (before.status, now.status) == ("pass", "fail")
        if moved and (worse or self.records_gains):
            then, today = (f"{format_score(each.score)} ({each.status})" for each in (before, now))
            return f"{then} -> {today}, with a tolerance of {format_score(now.tolerance)}"
        return None


compat.write_snapshots_as_text(VerdictSnapshots)


class _Updating(VerdictSnapshots):
    """A gain passes an ordinary run; an update records it, so that it cannot be lost unseen."""

    records_gains = True


def make_verdict_snapshot(snapshot: SnapshotAssertion) -> SnapshotAssertion:
    return snapshot.use_extension(_Updating if snapshot.update_snapshots else VerdictSnapshots)

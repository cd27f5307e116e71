"""Verdicts as syrupy snapshots: they may not get worse, as a suite's rows may not.

This has no hooks. As the test compares with `digline_snapshot`, syrupy has the extension read the stored
text, serialize the verdicts and match the two, in that order. What an update writes depends on what was
stored, so the comparison is made in the second step.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import pytest
from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.base import AbstractSyrupyExtension
from syrupy.extensions.single_file import SingleFileSnapshotExtension
from syrupy.location import PyTestLocation

from digline.core.digest import digest
from digline.core.verdict import Verdict, get_origin
from digline.core.wording import describe, make_unique
from digline.engine.expectation import read_verdict
from digline.gate.snapshots import Judged, SnapshotEntry, SnapshotSuite
from digline.load.check_code import digest_test_code
from digline.plugin import compat
from digline.plugin.options import OPTIONS, explain_standing_flag
from digline.report.text import to_one_line
from digline.run.masking import Masker
from digline.store.format import to_builtins, unpack

_UPDATE_FLAGS = ("--snapshot-update", "--snapshot-update-new-only")
_LONGEST_NAME_BYTES = 246
"""What a file's name has room for beside the extension."""
_DIGEST = re.compile(r"\.[0-9a-f]{16}$")


def _refuse(message: str) -> NoReturn:
    # syrupy would show any other exception with its traceback.
    pytest.fail(to_one_line(message), pytrace=False)


def _list_verdicts(data: object, prefix: str = "") -> Iterator[tuple[str, Verdict]]:
    """Yields each verdict after the keys that lead to it."""
    if isinstance(data, Verdict):
        yield prefix, data
    elif isinstance(data, Mapping):
        for key, value in data.items():
            yield from _list_verdicts(value, f"{prefix}{key}::")
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _list_verdicts(value, prefix)
    else:
        _refuse(f"`digline_snapshot` takes a verdict, or lists and mappings of them, not {describe(data)}.")


def _read_verdicts(data: object, item: pytest.Function) -> dict[str, Judged]:
    verdicts = list(_list_verdicts(data))
    if not verdicts:
        _refuse("`digline_snapshot` was given no verdict, so it could never fail.")
    checks = [origin.check for _, verdict in verdicts if (origin := get_origin(verdict))]
    masker = Masker.for_checks(checks)
    test = item.function.__qualname__.partition(".")[0]
    code_digests = digest_test_code(item.path, item.module, [test, *item.fixturenames], checks)
    today: dict[str, Judged] = {}
    for prefix, verdict in verdicts:
        name = make_unique(prefix + verdict.name, today)
        if verdict.status == "error":
            reason = masker.text(verdict.reason)
            _refuse(f"`{name}` could not be judged, so it is neither compared nor recorded: {reason}")
        group = prefix.removesuffix("::") or item.originalname
        today[name] = read_verdict(verdict, group, masker, code_digests)
    return today


def _parse(text: str | bytes | None) -> Mapping[str, SnapshotEntry] | None:
    """Returns None for a snapshot that is absent or damaged, which only an update gets past."""
    if not isinstance(text, str):
        return None
    try:
        return unpack(text, dict[str, SnapshotEntry]) or None
    except ValueError:
        return None


def _is_of_older_digline(path: Path) -> bool:
    entries = _parse(path.read_text("utf-8", "replace")) if path.is_file() else None
    return entries is not None and not any(entry.case_digest for entry in entries.values())


class VerdictSnapshots(SingleFileSnapshotExtension):
    file_extension = "verdicts"

    _item: pytest.Function
    _stored: Mapping[str, SnapshotEntry] | None
    _is_unchanged = False
    objections: list[str]

    @classmethod
    def get_snapshot_name(cls, *, test_location: PyTestLocation, index: Any = 0) -> str:
        """Adds a digest where syrupy drops characters, or a disk may ignore their case."""
        whole = AbstractSyrupyExtension.get_snapshot_name(test_location=test_location, index=index)
        plain = super().get_snapshot_name(test_location=test_location, index=index)
        parameters = whole.partition("[")[2]
        is_short = len(whole.encode(errors="replace")) <= _LONGEST_NAME_BYTES
        if plain == whole and is_short and parameters == parameters.lower():
            return plain
        suffix = f".{digest(whole)}"
        name = plain.encode()[: _LONGEST_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
        folder = Path(cls.dirname(test_location=test_location))
        # An older digline's file serves until an update.
        if test_location.item.config.option.update_snapshots or (folder / f"{name}.verdicts").exists():
            return name
        if len(plain.encode()) <= _LONGEST_NAME_BYTES and _is_of_older_digline(folder / f"{plain}.verdicts"):
            return plain
        return name

    @classmethod
    def matches_test_location(cls, *, test_location: PyTestLocation, snapshot_location: str) -> bool:
        """Claims a file with a digest, or syrupy would delete that of a skipped test as unused."""
        path = Path(snapshot_location)
        if _DIGEST.search(path.stem) and path.parent == Path(cls.dirname(test_location=test_location)):
            own = _DIGEST.sub("", cls.get_snapshot_name(test_location=test_location))
            return path.stem.startswith(own)
        return super().matches_test_location(test_location=test_location, snapshot_location=snapshot_location)

    def read_snapshot(self, *, test_location: PyTestLocation, **arguments: Any) -> Any:
        assert isinstance(test_location.item, pytest.Function)
        self._item = test_location.item
        self._stored = None
        text = super().read_snapshot(test_location=test_location, **arguments)
        self._stored = _parse(text)
        return text

    def serialize(self, data: Any, **_: Any) -> str:
        try:
            return self._compare(data)
        except pytest.fail.Exception:
            # The test ends here, and an update would delete its later snapshots as unused.
            self._item.config.option.no_cleanup = True
            raise

    def _compare(self, data: object) -> str:
        config = self._item.config
        strict = config.stash[OPTIONS].settings.strict
        if refusal := explain_standing_flag(config, strict, _UPDATE_FLAGS):
            _refuse(refusal)
        suite = SnapshotSuite(self._stored, _read_verdicts(data, self._item))
        self.objections = ["the snapshot is missing or damaged"]
        if self._stored:
            self.objections = list(map(to_one_line, suite.list_objections(strict=strict)))
        entries = suite.promote()
        if entries is None:
            _refuse(f"the verdicts cannot be recorded: {'; '.join(suite.list_objections(strict=False))}")
        self._is_unchanged = entries == self._stored
        return json.dumps(to_builtins(entries), indent=2) + "\n"

    def matches(self, **_: Any) -> bool:
        if self._item.config.option.update_snapshots:
            return self._is_unchanged
        return not self.objections

    def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
        return iter(self.objections)


compat.write_snapshots_as_text(VerdictSnapshots)


def list_last_objections(snapshot: SnapshotAssertion) -> list[str]:
    """Returns why the last comparison with the snapshot failed, if it did."""
    last = snapshot.executions.get(snapshot.num_executions - 1)
    if last is None or last.success or last.exception:
        return []
    return list(snapshot.extension.diff_lines(last.asserted_data or "", last.recalled_data or ""))

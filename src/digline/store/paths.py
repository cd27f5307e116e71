"""Where a suite's baselines and runs lie, and which suite file a baseline belongs to.

The plugin uses this even in a project with no suite, so it imports nothing else of digline's.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from digline.gate.spec import SuiteInfo

ROOT = ".digline"
_SEPARATORS = re.compile(r"\s*[{,:]\s*")


@dataclass(frozen=True, slots=True)
class StorePaths:
    """The paths of one suite in one environment."""

    folder: Path
    """The folder of the suite file."""
    tenant: str
    name: str
    environment: str

    @classmethod
    def of(cls, folder: Path, info: SuiteInfo) -> StorePaths:
        return cls(folder, info.tenant, info.name, info.environment)

    @classmethod
    def of_baseline(cls, baseline: Path) -> StorePaths:
        return cls(baseline.parents[4], baseline.parents[2].name, baseline.parent.name, baseline.stem)

    def in_environment(self, environment: str) -> StorePaths:
        return replace(self, environment=environment)

    @property
    def baseline(self) -> Path:
        return self.folder / ROOT / self.tenant / "baselines" / self.name / f"{self.environment}.json"

    @property
    def ignored(self) -> Path:
        """The folder of all that git must not see: runs, locks and half-written files."""
        return self.folder / ROOT / self.tenant / "runs"

    @property
    def runs(self) -> Path:
        return self.ignored / self.name / self.environment

    def make_runs_folder(self) -> None:
        self.ignored.parent.mkdir(parents=True, exist_ok=True)
        for folder in (self.ignored, self.runs.parent, self.runs):
            folder.mkdir(mode=0o700, exist_ok=True)
        ignore = self.ignored / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("# Written by digline. Runs hold answers, and stay on this machine.\n*\n")


def list_baselines(folder: Path) -> list[Path]:
    """Returns the baselines of all the suites that lie, or lay, in a folder."""
    return sorted((folder / ROOT).glob("*/baselines/*/*.json"))


def find_baselines(suite_file: Path) -> list[Path]:
    """Returns the baselines beside a suite file that name it as theirs."""
    return BaselineIndex(suite_file.parent).owned_by(suite_file.name)


class BaselineIndex:
    """A folder's baselines as they are when this is made. The folder's suites share it, to search once."""

    def __init__(self, folder: Path) -> None:
        self._by_owner: dict[str | None, list[Path]] = {}
        self._by_place: dict[str, list[Path]] = {}
        for path in list_baselines(folder):
            self._by_owner.setdefault(read_owner(path), []).append(path)
            self._by_place.setdefault(fold_case(path), []).append(path)

    def owned_by(self, suite_file: str) -> list[Path]:
        return self._by_owner.get(suite_file, [])

    def at(self, path: Path) -> list[Path]:
        """Returns those that lie at this path, on a disk that ignores letter case."""
        return self._by_place.get(fold_case(path), [])


def fold_case(path: Path) -> str:
    return str(path).casefold()


def read_owner(baseline: Path) -> str | None:
    """Returns the name of the suite file that a baseline belongs to, if it can be read."""
    try:
        status = baseline.stat()
        return _read_owner(baseline, status.st_mtime_ns, status.st_size, status.st_ino)
    except (OSError, ValueError, RecursionError):
        return None


@lru_cache(maxsize=1024)  # Every suite in a folder asks about every baseline there.
def _read_owner(baseline: Path, *version: int) -> str | None:
    """`version` is only part of the cache's key, so that a file that has changed is read again."""
    # Parsed one member at a time, so that a baseline which is damaged further down still has its owner.
    parts = _parse_members(baseline.read_text("utf-8-sig", "replace"))
    for key, value in zip(parts, parts, strict=False):  # Two at a time.
        if key == "file":
            return str(value)
    return None


def _parse_members(text: str) -> Iterator[object]:
    """Yields a JSON object's keys and values in turn."""
    decoder = json.JSONDecoder()
    position = 0
    while separators := _SEPARATORS.match(text, position):
        value, position = decoder.raw_decode(text, separators.end())
        yield value

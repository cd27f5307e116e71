"""Finds a suite's baseline, and replaces it safely."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from digline.baseline_owner import baselines_of
from digline.core.errors import Refusal
from digline.gate.baseline import Baseline, Reference
from digline.gate.rules import Heading
from digline.run.files import shown
from digline.run.plain import Malformed
from digline.store.baseline_format import NewerFormat, baseline_bytes, read_baseline
from digline.store.places import Places

_LOCK_WAIT_SECONDS = 120


def key_of(data: bytes) -> str:
    # git may check the file out with CRLF.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]


def find_reference(places: Places, heading: Heading) -> Reference:
    """This environment's baseline, or else the declared environment's."""
    reference = _own_reference(places, heading)
    if reference != Reference() or heading.environment == heading.declared_environment:
        return reference
    declared = _own_reference(places.in_environment(heading.declared_environment), heading)
    return replace(declared, borrowed=declared.baseline is not None)


def _own_reference(places: Places, heading: Heading) -> Reference:
    older = _older(places, heading)
    path = _current(places, older)
    names = tuple(each.relative_to(places.folder).as_posix() for each in older)
    try:
        data = path.read_bytes()
        return Reference(read_baseline(data), key_of(data), older=names)
    except (FileNotFoundError, NotADirectoryError):
        return Reference()
    except NewerFormat as error:
        cause, way_out = str(error), "Upgrade digline to the version that wrote it."
    except (OSError, Malformed) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        way_out = "Mend it, restore it with git, or delete it and run --digline-promote to start anew."
    return Reference(problem=f"the baseline {shown(path)} cannot be read: {cause}. {way_out}")


def _current(places: Places, older: list[Path]) -> Path:
    # A renamed suite is still held to what it had accepted.
    return older[0] if older and not places.baseline.exists() else places.baseline


def _older(places: Places, heading: Heading) -> list[Path]:
    """This file's baselines for this environment that lie under another name."""
    own = places.baseline
    others = [path for path in baselines_of(places.folder / heading.file) if not _is_same(path, own)]
    same_environment = [path for path in others if path.stem == places.environment]
    if same_environment or own.exists() or places.environment != heading.declared_environment:
        return same_environment
    return [path for path in others if path.stem not in heading.environments]


def _is_same(path: Path, other: Path) -> bool:
    # Some disks ignore letter case, so unequal paths may be one file.
    return path == other or (other.exists() and path.samefile(other))


def why_unwritable(places: Places) -> str | None:
    """Tried before any call is paid for, by writing where a promotion would."""
    try:
        places.make_runs_folder()
        with _locked(places):
            _write_synced(_draft(places), b"\n" * 4096)
            _draft(places).unlink()
        nearest = next(folder for folder in places.baseline.parents if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise PermissionError(0, f"{shown(nearest)} is not a folder that can be written to")
    except OSError as error:
        return _cannot_write(places, error)
    return None


@dataclass(frozen=True, slots=True)
class Written:
    path: Path
    key: str
    changed: bool


def update_baseline(
    places: Places, heading: Heading, merge: Callable[[Reference], Baseline], *, rename: bool
) -> Written:
    """Read, merge and write under one lock. With `rename`, baselines under older names give way."""
    try:
        places.make_runs_folder()
        with _locked(places):
            reference = _own_reference(places, heading)
            if reference.problem:
                raise Refusal(reference.problem)
            data, older = baseline_bytes(merge(reference)), _older(places, heading)
            path = places.baseline if rename else _current(places, older)
            changed = not path.exists() or key_of(data) != reference.key
            if changed:
                _replace(path, data, _draft(places))
            for stale in older if rename else ():
                _remove(stale)
            return Written(path, key_of(data), changed or (rename and bool(older)))
    except OSError as error:
        raise Refusal(_cannot_write(places, error)) from None


def _cannot_write(places: Places, error: OSError) -> str:
    return (
        f"the baseline {shown(places.baseline)} cannot be written: {error.strerror or error}. "
        "Free some space or make the folder writable, then promote again."
    )


@contextlib.contextmanager
def _locked(places: Places) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(places.runs / "baseline.lock", timeout=_LOCK_WAIT_SECONDS):
        yield


def _draft(places: Places) -> Path:
    # In the ignored folder, so that a killed promotion leaves nothing to commit.
    return places.runs / "baseline.draft"


def _write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _replace(path: Path, data: bytes, draft: Path) -> None:
    _write_synced(draft, data)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)


def _remove(path: Path) -> None:
    path.unlink()
    with contextlib.suppress(OSError):
        path.parent.rmdir()

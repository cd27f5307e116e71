"""Finds a suite's baseline on disk, converts it to and from its text, and replaces it safely.

The file is laid out for git, which merges two changes only if an unchanged line lies between them. Each entry
has its own line, with a line of braces before the next. The cases are in the order of their ids' digests, so
that `case-11` and `case-12` seldom land in one place. Nothing depends on the whole file: see `gaps.py`.

A promotion also leaves a line with its run's figures, which is no part of the key: see `figure_lines.py`.

A promotion takes a lock, checks that the file is still the one that it was planned against, writes a draft
and renames that over the file. So a reader never sees half a baseline, and no promotion undoes another.
"""

import contextlib
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import structs

from digline._util.files import format_path, join_command, retry_while_open
from digline._util.git import find_ignored
from digline.compare.figures import measure_figures
from digline.compare.sides import Side
from digline.core.data import RepeatedKey, reject_repeated_keys, to_json
from digline.core.digest import digest
from digline.core.errors import Refusal
from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup
from digline.gate.promotion import Promotion
from digline.gate.spec import CheckSpec, GateConfig, SuiteInfo, to_stored_rule
from digline.run.case import RUN
from digline.run.results import get_reported_config
from digline.store.figure_lines import choose_place, list_top_places, put_figures, take_figures
from digline.store.fingerprint import merge_sources
from digline.store.format import (
    NEWEST_FORMAT,
    BaselineCase,
    BaselineFile,
    Malformed,
    NewerFormat,
    read_format_number,
    read_record,
    to_builtins,
)
from digline.store.gaps import place_gaps, restore_aggregate, store_aggregate
from digline.store.paths import BaselineIndex, StorePaths, read_owner
from digline.store.runs import StoredRun

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_FIGURES_LINES = re.compile(
    rb'^  "promoted": \[\{\n(?:.*\n)*?  \}\],\n|^ *"promoted": \{"key": .*\n', re.MULTILINE
)
_one_line = partial(to_json, strict=True)
_AFTER_A_MERGE = "as when both sides of a merge conflict are kept"
_LOCK_WAIT_SECONDS = 120


class Conflicted(Malformed):
    """The file is as git left it after a merge that failed."""


class _OneLine(dict[str, Any]):
    """A table that is not spread over several lines."""


def write_baseline(baseline: Baseline) -> bytes:
    """Returns the file's content, in the newest format."""
    document = _build_document(baseline)
    put_figures(document, {place: _OneLine(to_builtins(line)) for place, line in baseline.figures.items()})
    # A lone surrogate has no UTF-8 form; written with a backslash it is JSON's own escape.
    return f"{_lay_out(document, '')}\n".encode(errors="backslashreplace")


def _build_document(baseline: Baseline) -> dict[str, Any]:
    config = baseline.config
    stored = BaselineFile(
        format=NEWEST_FORMAT,
        file=baseline.file,
        promoted=list_top_places(config.artifacts),
        config=structs.replace(to_stored_rule(config), artifacts={}, cases={}),
        artifacts={name: _split_lines(text) for name, text in config.artifacts.items()},
        reported_config=dict(baseline.reported_config),
        rates=dict(baseline.rates),
        sources=baseline.sources,
        aggregates=tuple(store_aggregate(baseline, entry) for entry in _sort_entries(baseline.aggregates)),
        cases={case_id: _gather_case(baseline, case_id) for case_id in sorted(config.cases, key=digest)},
    )
    document: dict[str, Any] = to_builtins(stored)
    for case in document["cases"].values():
        case["rule"] = _OneLine(case["rule"])
    return document


def _gather_case(baseline: Baseline, case_id: str) -> BaselineCase:
    case = BaselineCase(spec=to_stored_rule(baseline.config.cases[case_id]))
    case.gaps = dict(sorted(baseline.gaps.get(case_id, {}).items()))
    case.entries = _sort_entries(baseline.entries.get(case_id, {}))
    if case_id in baseline.answers:
        case.answer = _split_lines(baseline.answers[case_id])
        if len(case.answer) > 1:
            case.answer_digest = digest(case.answer)
    return case


def _split_lines(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def _sort_entries(entries: Mapping[str, BaselineEntry]) -> tuple[BaselineEntry, ...]:
    return tuple(entries[key] for key in sorted(entries))


def _lay_out(value: Any, margin: str) -> str:
    """Returns JSON with a line for each key of a table, and one line for each item of a list."""
    if not value or type(value) not in (dict, list, tuple):
        return _one_line(value)
    deeper = margin + "  "
    if isinstance(value, dict):
        lines = [f"{deeper}{_one_line(key)}: {_lay_out(item, deeper)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    if all(isinstance(item, dict) and item for item in value):
        lines = [_lay_out_item(item, deeper) for item in value]
        return "[{\n" + f"\n{margin}}}, {{\n".join(lines) + f"\n{margin}}}]"
    lines = [deeper + _one_line(item) for item in value]
    return "[\n" + ",\n".join(lines) + f"\n{margin}]"


def _lay_out_item(item: dict[str, Any], margin: str) -> str:
    if "promoted" in item:
        return f'{margin}"promoted": {_one_line(item.pop("promoted"))},\n{_lay_out_item(item, margin)}'
    return margin + _one_line(item)[1:-1]


def read_baseline(data: bytes) -> Baseline:
    """Reads a file of any format. Raises `Malformed`, saying what is wrong with it."""
    document = _parse(data)
    format_number = read_format_number(document)
    unread = document.get("cases")
    if not isinstance(unread, dict):
        raise Malformed("it has no `cases` table")
    figures = take_figures(document)
    stored = read_record({**document, "cases": {}}, BaselineFile, format_number)
    _refuse_repeated_checks(stored.config.checks)
    _refuse_repeated_checks(stored.config.aggregates)

    specs, entries, answers, gaps = {}, {}, {}, {}
    # They are taken out one by one, so that an error names its case and a large file is not held twice.
    for case_id in sorted(unread):
        case = read_record(unread.pop(case_id), BaselineCase, format_number, f"case `{case_id}`: ")
        _refuse_repeated_checks(case.spec.checks)
        specs[case_id] = case.spec
        if case.gaps:
            gaps[case_id] = case.gaps
        if case.entries:
            entries[case_id] = _index_entries(case.entries, case_id)
        if case.answer is not None:
            answers[case_id] = "\n".join(case.answer)

    artifacts = {name: "\n".join(lines) for name, lines in stored.artifacts.items()}
    config = structs.replace(stored.config, artifacts=artifacts, cases=specs)
    target = stored.reported_config, stored.rates, stored.sources
    baseline = Baseline(stored.file, config, entries, {}, answers, *target, figures, gaps=gaps)
    aggregates = [restore_aggregate(baseline, entry) for entry in stored.aggregates]
    return replace(baseline, aggregates=_index_entries(list(filter(None, aggregates)), RUN))


def _parse(data: bytes) -> Any:
    if not data.strip():
        raise Malformed("it is empty")
    # Every entry repeats a few texts and scores. Sharing them later would leave memory full of small gaps.
    share = cache(str)

    def read_table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table = reject_repeated_keys(pairs)
        for key, value in pairs:
            if type(value) is str:
                table[key] = share(value)
        return table

    try:
        return json.loads(data, object_pairs_hook=read_table, parse_float=cache(float))
    except RepeatedKey as error:
        raise Malformed(f"`{error}` stands twice in one table, {_AFTER_A_MERGE}") from None
    except (ValueError, RecursionError) as error:
        if _CONFLICT_MARKER.search(data.decode(errors="replace")):
            raise Conflicted("it holds git conflict markers") from None
        raise Malformed(f"it is not whole JSON ({error})") from None


def _index_entries(entries: Sequence[BaselineEntry], case_id: str) -> dict[str, BaselineEntry]:
    indexed: dict[str, BaselineEntry] = {}
    for entry in entries:
        if not 0 <= entry.score <= 1:
            raise Malformed(f"an entry of `{entry.check}` has the score {entry.score}")
        key = sys.intern(entry.key)
        if key in indexed:
            raise Malformed(f"the entry `{case_id}::{entry.check}` stands twice, {_AFTER_A_MERGE}")
        indexed[key] = entry
    return indexed


def _refuse_repeated_checks(checks: Sequence[CheckSpec]) -> None:
    seen: dict[str, CheckSpec] = {}
    for check in checks:
        if seen.setdefault(check.key, check) is not check:
            raise Malformed(f"the check `{seen[check.key].row_name}` stands twice, {_AFTER_A_MERGE}")


@dataclass(frozen=True, slots=True)
class WrittenBaseline:
    path: Path
    key: str
    changed: bool

    @property
    def next_step(self) -> str:
        if find_ignored(self.path.parent, [self.path.name]):
            return "git ignores it, so CI will not see it. Drop the rule that `git check-ignore -v` names"
        return "commit it"


class BaselineChanged(Refusal):
    """The baseline is no longer the one that a promotion was planned against."""

    def __init__(self, present: BaselineLookup) -> None:
        super().__init__("the baseline changed in the meantime, so nothing was written.")
        self.present = present


def compute_key(data: bytes) -> str:
    """Returns a baseline's key: a digest of its file, which git may have checked out with CRLF."""
    return hashlib.sha256(_FIGURES_LINES.sub(b"", data.replace(b"\r\n", b"\n"))).hexdigest()[:16]


def look_up_baseline(
    paths: StorePaths, info: SuiteInfo, index: BaselineIndex | None = None
) -> BaselineLookup:
    """Reads this environment's baseline or, if it has none, the declared environment's."""
    index = index or BaselineIndex(paths.folder)
    lookup = _look_up_own(paths, info, index)
    if lookup == BaselineLookup() and info.environment != info.declared_environment:
        declared = _look_up_own(paths.in_environment(info.declared_environment), info, index)
        lookup = replace(declared, borrowed=declared.baseline is not None)
    undeclared = tuple(name for name in find_undeclared(paths, info, index) if name not in lookup.older)
    foreign = None if lookup.baseline else _find_foreign(paths)
    return replace(lookup, undeclared=undeclared, foreign=foreign)


def refuse_others_baseline(paths: StorePaths, info: SuiteInfo, index: BaselineIndex) -> None:
    """Raises `Refusal` if the suite's names lead to the baseline of another suite file that still exists."""
    suite_file = paths.folder / info.file
    for path in index.at(paths.baseline):
        owner = read_owner(path)
        if not owner:
            continue
        owner_file = paths.folder / owner
        if owner_file.is_file() and not _is_same_file(suite_file, owner_file):
            raise Refusal(
                f"{format_path(suite_file)} has the `tenant` and `name` of the baseline "
                f"{format_path(path)}, which belongs to {owner}. Give this suite another `name`; "
                "letter case makes no difference."
            )


def find_undeclared(paths: StorePaths, info: SuiteInfo, index: BaselineIndex) -> list[str]:
    """Returns this suite file's baselines of environments that it does not declare."""
    declared = {name.casefold() for name in (info.declared_environment, *info.environments)}
    owned = index.owned_by(info.file)
    return [_name_from_suite(path, paths) for path in owned if path.stem.casefold() not in declared]


def list_places(paths: StorePaths, info: SuiteInfo) -> list[Path]:
    """Returns where this environment's baseline belongs, then where a renamed suite may have left it."""
    return [paths.baseline, *_find_older(paths, info, BaselineIndex(paths.folder))]


def _find_foreign(paths: StorePaths) -> str | None:
    """Returns the file in which the published `digline` package keeps this suite's baseline, if any."""
    path = paths.baseline.parent.with_name(f"{paths.name}.json")
    with contextlib.suppress(OSError):
        if b'"schema_version"' in path.read_bytes():
            return _name_from_suite(path, paths)
    return None


def _name_from_suite(path: Path, paths: StorePaths) -> str:
    return path.relative_to(paths.folder).as_posix()


def _look_up_own(paths: StorePaths, info: SuiteInfo, index: BaselineIndex) -> BaselineLookup:
    older = _find_older(paths, info, index)
    path = _choose_current(paths, older)
    names = tuple(_name_from_suite(place, paths) for place in older)
    try:
        refuse_others_baseline(paths, info, index)
        data = path.read_bytes()
        baseline = read_baseline(data)
        renamed_from = None if baseline.file == info.file else baseline.file
        return BaselineLookup(baseline, compute_key(data), older=names, renamed_from=renamed_from)
    except Refusal as refusal:
        return BaselineLookup(problem=str(refusal))
    except (FileNotFoundError, NotADirectoryError):
        return BaselineLookup()
    except NewerFormat as error:
        problem = str(error)
    except Conflicted as error:
        problem = f"{error}. Run `digline resolve`, which keeps what both branches accepted."
    except (OSError, Malformed) as error:
        cause = getattr(error, "strerror", None) or str(error)
        restore = join_command(["git", "restore", "--source=HEAD", format_path(path)])
        problem = f"{cause}. Mend it, or run `{restore}` with the last commit in which it was whole."
    return BaselineLookup(problem=f"the baseline {format_path(path)} cannot be read: {problem}")


def _choose_current(paths: StorePaths, older: list[Path]) -> Path:
    if older and not paths.baseline.exists():
        return older[0]  # A renamed suite is still held to what it had accepted.
    return paths.baseline


def _find_older(paths: StorePaths, info: SuiteInfo, index: BaselineIndex) -> list[Path]:
    """Returns this suite file's baselines that lie under an earlier tenant, name or environment."""
    own = paths.baseline
    others = [path for path in index.owned_by(info.file) if not _is_same_file(path, own)]
    same_environment = [path for path in others if path.stem == paths.environment]
    if same_environment or own.exists() or paths.environment != info.declared_environment:
        return same_environment
    # One may be the declared environment's under its old name. Any others must not be deleted with it.
    for path in others:
        if path.stem not in info.environments:
            return [path]
    return []


def _is_same_file(path: Path, other: Path) -> bool:
    # Some disks ignore letter case, so unequal paths may be one file.
    return path == other or (other.exists() and path.samefile(other))


def check_writable(paths: StorePaths) -> None:
    """Raises `Refusal` if a promotion could not be written, so that no call is paid for in vain.

    The coordinator calls this while workers wait for it, so it does not wait for the lock.
    """
    with _lock_for_writing(paths, wait=False) as draft:
        trial = draft.with_suffix(f".{uuid.uuid4().hex}")
        try:
            _write_synced(trial, b"\n" * 4096)
        finally:
            trial.unlink(missing_ok=True)
        nearest = next(folder for folder in paths.baseline.parents if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise PermissionError(0, f"{format_path(nearest)} is not a folder that can be written to")


def write_promotion(
    paths: StorePaths, promotion: Promotion, run: StoredRun, *, top_up: bool = False
) -> WrittenBaseline:
    """Writes the baseline that was planned from a run. Raises `Refusal`, such as `BaselineChanged`.

    If it accepts the suite's changes, baselines under the suite's older names are removed.
    """
    assert promotion.new_baseline, "a promotion that accepts nothing is not written"
    info = promotion.spec.info
    rename = promotion.accepts_suite_changes
    with _lock_for_writing(paths) as draft:
        index = BaselineIndex(paths.folder)  # Afresh, since it decides which files are deleted.
        lookup = _look_up_own(paths, info, index)
        if lookup.problem:
            raise Refusal(lookup.problem)
        if lookup.key != promotion.lookup.own.key:
            raise BaselineChanged(lookup)
        older = _find_older(paths, info, index)
        current = _choose_current(paths, older)
        sources = merge_sources(lookup.baseline, promotion.new_baseline, run, paths.folder)
        new = place_gaps(lookup.baseline, replace(promotion.new_baseline, sources=sources))
        key = compute_key(write_baseline(new))
        if lookup.baseline and key == compute_key(write_baseline(lookup.baseline)):
            data = current.read_bytes()  # Nothing moved, so it keeps its format and its key.
            key = compute_key(data)
        else:
            data = write_baseline(_add_figures(lookup.baseline, new, promotion, key, top_up))
        path = paths.baseline if rename else current
        changed = not path.exists() or key != lookup.key
        if changed:
            _write_synced(draft, data)
            path.parent.mkdir(parents=True, exist_ok=True)
            retry_while_open(partial(draft.replace, path), format_path(path))
        if rename:
            for stale in older:
                retry_while_open(stale.unlink, format_path(stale))
                with contextlib.suppress(OSError):
                    stale.parent.rmdir()
                changed = True
        return WrittenBaseline(path, key, changed)


def _add_figures(
    old: Baseline | None, new: Baseline, promotion: Promotion, key: str, top_up: bool
) -> Baseline:
    """Older figures stay, unless the run's take their place or their key."""
    reported, _ = get_reported_config(promotion.results)
    figures = measure_figures(Side.of_run(promotion.spec.config, promotion.results), reported)
    figures = structs.replace(figures, key=key, left_red=len(promotion.still_red), top_up=top_up)
    old = old or Baseline(new.file, GateConfig())
    placed = {place: older for place, older in old.figures.items() if older.key != key}
    placed[str(choose_place(_build_document(old), _build_document(new)))] = figures
    return replace(new, figures=placed)


@contextlib.contextmanager
def _lock_for_writing(paths: StorePaths, *, wait: bool = True) -> Iterator[Path]:
    """Gives the path to write a draft to. It is ignored by git, so a killed promotion leaves no litter.

    Without `wait`, it goes on unlocked if another process holds the lock.
    """
    from filelock import FileLock, Timeout  # Slow to load, and only a promotion needs it.

    try:
        paths.make_runs_folder()
        lock = FileLock(paths.runs / "baseline.lock", timeout=_LOCK_WAIT_SECONDS if wait else 0)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock)
            except Timeout:
                if wait:
                    raise
            yield paths.runs / "baseline.draft"
    except Timeout:
        raise Refusal(
            f"another promotion has held the lock of {format_path(paths.baseline)} for "
            f"{_LOCK_WAIT_SECONDS} s. Let it end, then promote again."
        ) from None
    except OSError as error:
        raise Refusal(
            f"the baseline {format_path(paths.baseline)} cannot be written: {error.strerror or error}. "
            "Free some space or make the folder writable, then promote again."
        ) from None


def _write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())

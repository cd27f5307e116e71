"""Writes, lists and reads stored runs, and the summaries that make listing them quick.

A run is one JSON Lines file. Each line is written as its call ends, so what was paid for outlives a killed
process, and the file is read back as far as it got.

Reading a large run takes seconds. Its summary is written when it ends or, failing that, when it is first
listed. A summary is only a cache: it names the size and time of the run file that it was made from, and is
made again if that has changed, or if it cannot be read.
"""

import contextlib
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import structs

from digline._util.files import format_path
from digline.core.errors import Refusal
from digline.gate.renames import find_renames, rename_keys
from digline.gate.spec import SuiteSpec
from digline.run.results import (
    Answer,
    CaseResult,
    Evidence,
    FiniteNumber,
    JudgeRecord,
    Record,
    ReusableCalls,
    RunFiles,
    conceal_part,
    keep_numbers,
)
from digline.store.format import (
    NEWEST_FORMAT,
    Malformed,
    NewerFormat,
    RunEnd,
    RunLine,
    RunStart,
    from_builtins,
    read_format_number,
    read_record,
    to_builtins,
    to_line,
    unpack,
)
from digline.store.paths import StorePaths
from digline.store.saved_runs import find_saved_run, is_twins_run

_SUFFIX = ".jsonl"
_SUMMARY_SUFFIX = ".summary"
_KEY = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{6}-00-00-[0-9a-f]{16}")
_KEY_TIME = "%Y-%m-%dT%H-%M-%S-%f"
_DAY_SECONDS = 86_400
"""A run with no end, whose file has not grown for so long, is taken to have been killed."""
_GIVE_A_RUN = "Give a folder that --digline-save-run wrote, or a .jsonl file in it."


@dataclass(slots=True)
class StoredRun:
    start: RunStart
    answers: dict[str, dict[int, Answer]] = field(default_factory=lambda: defaultdict(dict))
    """By case, then sample."""
    replies: dict[str, list[JudgeRecord]] = field(default_factory=lambda: defaultdict(list))
    results: dict[str, CaseResult] = field(default_factory=dict)
    end: RunEnd | None = None
    """None when the process was killed, or is still running."""
    given_as: str | None = None
    """The path that it was named by, if it was not found by its key."""
    file: str | None = None
    """The file that this path led to."""
    files: RunFiles | None = None
    """None if an older digline stored it."""

    @property
    def key(self) -> str:
        return self.start.key

    @property
    def spec(self) -> SuiteSpec:
        return self.start.spec

    @property
    def missing_cases(self) -> list[str]:
        """The cases that were not run, or not with all their checks."""
        config = self.spec.config
        missing = []
        for case_id, case in config.cases.items():
            keys = (check.key for check in config.checks_of(case_id))
            if not case.suspended and not self.has(case_id, keys):
                missing.append(case_id)
        return missing

    def has(self, case: str, keys: Iterable[str | None]) -> bool:
        """Tells whether it ran these checks on this case."""
        return case in self.results and all(key in self.results[case].checks for key in keys)

    def under_ids_of(self, today: SuiteSpec) -> "StoredRun":
        """Returns it with today's id for each case that was renamed since."""
        ids = find_renames(self.spec.config, today.config)
        if not ids:
            return self
        config = structs.replace(self.spec.config, cases=rename_keys(self.spec.config.cases, ids))
        spec = structs.replace(self.spec, config=config, tags=rename_keys(self.spec.tags, ids))
        selected = self.start.selected and tuple(ids.get(case, case) for case in self.start.selected)
        start = structs.replace(self.start, spec=spec, selected=selected)
        run = StoredRun(start, end=self.end, given_as=self.given_as, file=self.file, files=self.files)
        for case, answers in rename_keys(self.answers, ids).items():
            run.answers[case] = {nth: structs.replace(answer, case=case) for nth, answer in answers.items()}
        for case, replies in rename_keys(self.replies, ids).items():
            run.replies[case] = [structs.replace(reply, case=case) for reply in replies]
        for case, result in rename_keys(self.results, ids).items():
            run.results[case] = structs.replace(result, case=case)
        return run

    def add(self, line: RunLine) -> None:
        if line.answer:
            self.answers[line.answer.case][line.answer.sample] = line.answer
        if line.reply:
            self.replies[line.reply.case].append(line.reply)
        if line.result:
            self.results[line.result.case] = CaseResult.from_stored(line.result)
        if line.files:
            self.files = (self.files or RunFiles()) | line.files
        if line.end:
            self.end = line.end


def make_run_key(config_hash: str) -> str:
    """Returns a new run's key. Keys sort by time."""
    return f"{datetime.now(UTC):{_KEY_TIME}}-00-00-{config_hash}"


def format_run_time(key: str) -> str:
    return f"{datetime.strptime(key[:26], _KEY_TIME):%Y-%m-%d %H:%M:%S} UTC"


def list_run_keys(paths: StorePaths) -> list[str]:
    """Returns the keys of the stored runs, newest first."""
    keys = [path.stem for path in paths.runs.glob(f"*{_SUFFIX}") if _KEY.fullmatch(path.stem)]
    return sorted(keys, reverse=True)


def _locate_run(paths: StorePaths, key: str, suffix: str = _SUFFIX) -> Path:
    return paths.runs / f"{key}{suffix}"


def list_live_keys(paths: StorePaths) -> list[str]:
    """Returns the runs that last asked for any case, newest first, back to one that selected them all."""
    keys = []
    for key in list_run_keys(paths):
        start = None
        with (
            contextlib.suppress(OSError, ValueError, RecursionError),
            _locate_run(paths, key).open("rb") as lines,
        ):
            start, _ = _read_start(lines.readline())
        if is_empty_run(paths, key) or (start and start.kind == "replay"):
            continue
        keys.append(key)
        if start is None or start.selected is None:
            break
    return keys


def is_empty_run(paths: StorePaths, key: str) -> bool:
    """Tells whether a run's file lacks even a whole first line, as a full disk leaves it."""
    with contextlib.suppress(OSError), _locate_run(paths, key).open("rb") as lines:
        return not lines.readline().endswith(b"\n")
    return False


def prune_runs(paths: StorePaths, keep: int, *, spare: Container[str | None]) -> None:
    """Deletes the oldest runs, but not one that may still be running, or that no newer run replaces."""
    keys = list_run_keys(paths)
    if len(keys) <= keep:
        return
    needed = {keys[0]}
    newest_paid: dict[str, str] = {}
    for key in keys:
        with contextlib.suppress(Refusal, OSError):
            summary = read_summary(paths, key)
            if summary.calls is None and time.time() - _locate_run(paths, key).stat().st_mtime < _DAY_SECONDS:
                needed.add(key)
            is_complete = summary.is_whole and not summary.errors
            kinds = {"any": True, "all cases": not summary.is_selection, "all results": is_complete}
            for kind, holds in kinds.items():
                if holds and summary.kind != "replay":
                    needed.add(newest_paid.setdefault(kind, key))
    oldest_first = [key for key in reversed(keys) if key not in needed and key not in spare]
    for key in oldest_first[: len(keys) - keep]:
        with contextlib.suppress(OSError):
            _locate_run(paths, key).unlink()
            _locate_run(paths, key, _SUMMARY_SUFFIX).unlink()


class UnknownRun(Refusal):
    """Runs are stored, but none has the key that was given."""


def read_run(paths: StorePaths, key: str, *, any_environment: bool = False) -> StoredRun:
    """Reads the run with this key, the `latest`, or the one in this file or folder. Raises `Refusal`.

    With `any_environment`, a file may hold a run of another of the suite's environments.
    """
    if is_run_path(key):
        return replace(_read_saved_run(paths, Path(key), any_environment), given_as=key)
    keys = list_run_keys(paths)
    if not keys:
        raise Refusal(
            f"no run of `{paths.name}` in `{paths.environment}` is stored. Run the suite first, "
            "or give the path of a saved run."
        )
    if key == "latest":
        key = keys[0]
    if key not in keys:
        raise UnknownRun(
            f"no run `{key}` of `{paths.name}` in `{paths.environment}` is stored, and no file or folder has "
            f"that name. The newest is {keys[0]}."
        )
    path = _locate_run(paths, key)
    try:
        return _read_file(path)
    except (OSError, ValueError, RecursionError) as error:
        raise _refuse_unreadable(path, error, "Delete it, or run the suite again.") from error


def _refuse_unreadable(path: Path, error: Exception, fix: str) -> Refusal:
    message = f"the run {format_path(path)} cannot be read: {getattr(error, 'strerror', None) or error}"
    return Refusal(message if isinstance(error, NewerFormat) else f"{message}. {fix}")


def is_run_path(name: str) -> bool:
    """Tells whether a run is named by a file or folder, rather than by its key."""
    if name == "latest" or _KEY.fullmatch(name):
        return False
    # `Path.exists` raises for a name that is too long.
    return name.endswith(_SUFFIX) or "/" in name or os.sep in name or os.path.lexists(name)


def _read_saved_run(paths: StorePaths, path: Path, any_environment: bool) -> StoredRun:
    with contextlib.suppress(OSError):  # Reading it gives the cause.
        if path.is_dir():
            path = find_saved_run(path, paths)
    try:
        run = _read_file(path)
        _check_references(run)
    except (OSError, NewerFormat) as error:
        raise _refuse_unreadable(path, error, _GIVE_A_RUN) from error
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, Malformed) else "it is not JSON Lines"
        fix = "Unpack it first." if path.suffix == ".zip" else _GIVE_A_RUN
        raise Refusal(f"{format_path(path)} is damaged, or is no run file: {cause}. {fix}") from error
    owner = StorePaths.of(paths.folder, run.spec.info)
    expected = paths.in_environment(owner.environment) if any_environment else paths
    if owner != expected:
        raise Refusal(
            f"{format_path(path)} is a run of `{owner.tenant}/{owner.name}` in `{owner.environment}`, not of "
            f"`{paths.tenant}/{paths.name}` in `{paths.environment}`. Choose that suite and environment."
        )
    if is_twins_run(run.start.folder, paths.folder, run.spec.info.file):
        raise Refusal(
            f"{format_path(path)} is a run of the suite in `{run.start.folder}`, not of the one in "
            f"`{format_path(paths.folder)}`. Choose that suite, or a run of this one."
        )
    return replace(run, file=format_path(path))


def _check_references(run: StoredRun) -> None:
    """Raises `Malformed` if the lines of a file, each well formed, do not fit together."""
    run_keys = {run.key, run.start.oldest_source}
    for answers in run.answers.values():
        run_keys.update(answer.run for answer in answers.values() if answer.run)
    if not all(map(_KEY.fullmatch, run_keys)):
        raise Malformed("it has a malformed run key")
    if not {*run.results, *run.answers, *run.replies} <= run.spec.config.cases.keys():
        raise Malformed("it has lines of a case that its first line does not declare")
    for result in run.results.values():
        held = range(len(result.evidence.answers))
        for check in result.checks.values():
            if held and check.score is not None and check.shown_sample not in held:
                raise Malformed("it has a verdict on an answer that it does not hold")


def _read_file(path: Path) -> StoredRun:
    with path.open("rb") as lines:
        start, format_number = _read_start(lines.readline())
        run = StoredRun(start)
        for line_number, line in enumerate(lines, 2):
            if not line.endswith(b"\n"):
                break  # It was being written when the process died.
            run.add(read_record(json.loads(line), RunLine, format_number, f"line {line_number}: "))
    for case, result in run.results.items():
        if answers := run.answers.get(case):
            # A replay carries over answers that it may not have used.
            used = range(len(result.evidence.answers))
            result.add_measurements([answers.get(sample) or Answer(case, sample) for sample in used])
    return run


def _read_start(line: bytes) -> tuple[RunStart, int]:
    """Returns what the first line holds, and the file's format."""
    if not line.endswith(b"\n"):
        raise Malformed("it was cut before its first line ended")
    data = from_builtins(json.loads(line), dict[str, Any]).get("start", {})
    format_number = read_format_number(data)
    del data["format"]
    return read_record(data, RunStart, format_number), format_number


class RunWriter:
    """Appends to one run file. Not thread-safe.

    The file is open only while a line is written: every suite's run lasts until the session ends, and there
    may be more suites than a process can have open files.

    A disk that fails loses the stored run, but never stops the run itself: `problem` then says why.
    """

    def __init__(self, paths: StorePaths, start: RunStart) -> None:
        self.problem: str | None = None
        self.path = _locate_run(paths, start.key)
        self.start = start
        self._with_text = start.spec.record_responses
        self._closed = False
        try:
            paths.make_runs_folder()
            self.path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            self._give_up(error)
        self._append({"start": {"format": NEWEST_FORMAT, **to_builtins(start)}})

    def add_answer(self, answer: Answer) -> None:
        if self._with_text:
            self._append(RunLine(answer=answer))

    def add_reply(self, reply: JudgeRecord) -> None:
        if self._with_text:
            self._append(RunLine(reply=reply))

    def add_files(self, files: RunFiles) -> None:
        self._append(RunLine(files=files))

    def add_reused(self, stored: ReusableCalls) -> None:
        """Copies in what is reused, so that this run outlives the runs that it came from."""
        for answer in stored.answers:
            self.add_answer(answer)
        for reply in stored.replies:
            self.add_reply(reply)

    def add_result(self, result: CaseResult) -> None:
        if not self._with_text:
            result = _strip_text(result)
        self._append(RunLine(result=result.to_stored()))

    def close(self, end: RunEnd) -> None:
        self._append(RunLine(end=end))
        self._closed = True

    def _append(self, line: object) -> None:
        """Appends in three system calls, where `open` makes seven, since other cases wait meanwhile."""
        if self._closed:
            return
        data = f"{to_line(line)}\n".encode()
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
            finally:
                os.close(descriptor)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.problem = f"{format_path(self.path.parent)}: {error.strerror or error}"
        self._closed = True


def _strip_text(result: CaseResult) -> CaseResult:
    """Returns only the numbers, since reasons, causes, ids and textual metadata may all quote an answer."""
    checks = {}
    for key, check in result.checks.items():
        parts = tuple(tuple(map(conceal_part, wrong)) for wrong in check.wrong_parts)
        numbers = keep_numbers(check.metadata)
        checks[key] = structs.replace(
            check, reason="", metadata=numbers, missing=None, wrong_parts=parts, expected=None
        )
    return structs.replace(result, checks=checks, evidence=Evidence(), causes=(), replayable=False)


class RunSummary(Record):
    version: str
    """Tells this state of the run file from any other."""
    kind: str
    is_whole: bool
    cases: int
    passed: int
    failed: int
    errors: int
    calls: int | None = None
    """This and `usd` are None if the run did not end."""
    usd: FiniteNumber | None = None
    is_selection: bool = False


def read_summary(paths: StorePaths, key: str) -> RunSummary:
    """Returns the summary of the run with this key. Raises `Refusal` if the run cannot be read."""
    version = _find_version(paths, key)  # Before reading, since the run may still be growing.
    with contextlib.suppress(OSError, ValueError, RecursionError):
        kept = unpack(_locate_run(paths, key, _SUMMARY_SUFFIX).read_text("utf-8"), RunSummary)
        if kept.version == version:
            return kept
    return _keep_summary(paths, key, read_run(paths, key), version)


def write_summary(paths: StorePaths, run: StoredRun) -> None:
    """Keeps the summary of a run whose file has just been closed."""
    _keep_summary(paths, run.key, run, _find_version(paths, run.key))


def _keep_summary(paths: StorePaths, key: str, run: StoredRun, version: str) -> RunSummary:
    statuses: Counter[str] = Counter()
    for result in run.results.values():
        for check in result.checks.values():
            statuses[check.status] += 1
    is_whole = run.end is not None and not run.missing_cases
    counts = len(run.results), statuses["pass"], statuses["fail"], statuses["error"]
    summary = RunSummary(
        version, run.start.kind, is_whole, *counts, is_selection=run.start.selected is not None
    )
    if run.end:
        summary.calls, summary.usd = run.end.spend.total.calls, run.end.spend.total.usd
    with contextlib.suppress(OSError):  # The folder may be read-only, and then listing is only slower.
        _locate_run(paths, key, _SUMMARY_SUFFIX).write_text(to_line(summary))
    return summary


def _find_version(paths: StorePaths, key: str) -> str:
    with contextlib.suppress(OSError):
        status = _locate_run(paths, key).stat()
        # With the format, since a later digline may have summed up a run that this one cannot open.
        return f"{NEWEST_FORMAT}:{status.st_size}:{status.st_mtime_ns}"
    return ""

"""Stored runs: one JSON Lines file each, read back as far as it was written."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from digline.core.errors import Refusal
from digline.gate.rules import Outline
from digline.run.answers import Answer, Reply
from digline.run.files import shown
from digline.run.plain import Malformed, read
from digline.run.results import CaseResult, Spend
from digline.store.places import Places

FORMAT = 1
SUFFIX = ".jsonl"

_KEY = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{6}-00-00-[0-9a-f]{16}")
_KEY_TIME = "%Y-%m-%dT%H-%M-%S-%f"

RunKind = Literal["live", "replay", "resume"]


@dataclass(frozen=True, slots=True)
class Start:
    format: int
    key: str
    kind: RunKind
    outline: Outline
    answered: str
    """The key of the run that got the oldest of its answers from the target."""


@dataclass(frozen=True, slots=True)
class End:
    spend: Spend
    interrupted: bool = False
    resumable: bool = False
    """This suite, or another of the same session, was cut short or had errors."""


@dataclass(slots=True)
class Run:
    start: Start
    answers: dict[str, dict[int, Answer]] = field(default_factory=lambda: defaultdict(dict))
    replies: dict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    results: dict[str, CaseResult] = field(default_factory=dict)
    end: End | None = None
    """None when the process was killed, or is still running."""

    @property
    def key(self) -> str:
        return self.start.key

    @property
    def outline(self) -> Outline:
        return self.start.outline

    @property
    def lacking(self) -> list[str]:
        """The cases that were not run, or not with all their checks."""
        rules = self.outline.rules
        running = (case_id for case_id, case in rules.cases.items() if not case.suspended)
        return [case for case in running if not self.has(case, [rule.key for rule in rules.checks_of(case)])]

    def has(self, case: str, keys: Iterable[str | None]) -> bool:
        """Whether it ran these checks on this case."""
        return case in self.results and all(key in self.results[case].measures for key in keys)


def new_key(config_hash: str) -> str:
    """Keys sort by time."""
    return f"{datetime.now(UTC):{_KEY_TIME}}-00-00-{config_hash}"


def time_of(key: str) -> str:
    return f"{datetime.strptime(key[:26], _KEY_TIME):%Y-%m-%d %H:%M:%S} UTC"


def run_keys(places: Places) -> list[str]:
    """Newest first."""
    stems = (path.stem for path in places.runs.glob(f"*{SUFFIX}"))
    return sorted((stem for stem in stems if _KEY.fullmatch(stem)), reverse=True)


def run_path(places: Places, key: str) -> Path:
    return places.runs / f"{key}{SUFFIX}"


def last_asking_run(places: Places) -> str | None:
    """The newest run that is not a replay."""
    return next((key for key in run_keys(places) if not _is_replay(run_path(places, key))), None)


def _is_replay(path: Path) -> bool:
    # The first line may be megabytes long, and names the kind near its start.
    with contextlib.suppress(OSError), path.open("rb") as file:
        return b'"kind":"replay"' in file.read(120)
    return False


def prune(places: Places, keep: int, *, spare: str | None) -> None:
    """Delete the oldest runs. Replays are free, so they never push out the last run that was paid for."""
    keys = run_keys(places)
    if len(keys) <= keep:
        return
    needed = {keys[0], last_asking_run(places), spare}
    for key in sorted(keys, key=lambda key: key not in needed)[keep:]:
        if key not in needed:
            with contextlib.suppress(OSError):
                run_path(places, key).unlink()


def find_run(places: Places, key: str) -> Run:
    """The run with this key, or the `latest`. Raises `Refusal`."""
    keys = run_keys(places)
    if not keys:
        raise Refusal(f"no run of `{places.name}` in `{places.environment}` is stored. Run the suite first.")
    if key != "latest" and key not in keys:
        raise Refusal(
            f"no run `{key}` of `{places.name}` in `{places.environment}` is stored. "
            f"The newest is {keys[0]}; `digline list` shows them all, for one --env at a time."
        )
    return read_run(run_path(places, keys[0] if key == "latest" else key))


def read_run(path: Path) -> Run:
    try:
        with path.open("rb") as lines:
            run = Run(_start(next(lines, b"")))
            for line in lines:
                # A line without its end is the one being written when the process died.
                if line.endswith(b"\n"):
                    _take(run, json.loads(line))
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(
            f"the run {shown(path)} cannot be read: {error}. Delete it, or run the suite again."
        ) from None
    return run


def _start(line: bytes) -> Start:
    if not line.endswith(b"\n"):
        raise Malformed("it was cut before its first line ended")
    first = json.loads(line)
    start = first.get("start") if isinstance(first, dict) else None
    version = start.get("format") if isinstance(start, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise Malformed(f"it is in format {version}, which needs a newer digline")
    return read(Start, start)


def _take(run: Run, line: Any) -> None:
    match line:
        case {"answer": data}:
            answer = read(Answer, data)
            run.answers[answer.case][answer.sample] = answer
        case {"reply": data}:
            reply = read(Reply, data)
            run.replies[reply.case].append(reply)
        case {"result": data}:
            result = read(CaseResult, data)
            run.results[result.case] = result
        case {"end": data}:
            run.end = read(End, data)
        case _:
            raise Malformed("it has a line of an unknown sort")

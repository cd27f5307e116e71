"""Answers a judge's request from the baseline, if that holds the reply to the very same request.

An entry keeps a digest of each request that its judge got, with a `Mark` for each reply: the numbers, and no
text. The check still runs, and gets a reply that is rebuilt from the mark. So today's threshold applies, and
a check with parts, or with several requests, needs nothing of its own.

Marks are given out in the order in which they were got, and each only once in a run. After the last, and for
any request that the entry lacks, the judge is asked. So every sample of a run is still a separate verdict of
the judge, and none was picked for how it looks. Copies of one unlucky verdict would otherwise confirm a fall.

A judge of the user's is also made of the files and the environment variables that its code reads. Those that
it reads in a call cannot be learned without calling it. So its marks are kept under a key that names them:
`request|digest of the sources|policy.md|$JUDGE_MODEL`. They stand while those names give that digest.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from digline._util.files import digest_file, find_project_root, is_users_class, make_relative
from digline._util.reads import UNKNOWN, index_users_modules, list_sources, unnoted
from digline._util.secrets import hide_keys
from digline.checks.repeated import Repeated
from digline.checks.wrappers import walk
from digline.core.base import is_built_in
from digline.core.calls import CallError
from digline.core.digest import digest
from digline.core.judges import ClaimReply, ItemVerdict, JudgeReply, VerdictsReply, coordinate_of
from digline.engine.judge_state import NotReusable, digest_values, find_server
from digline.gate.gate import Gate
from digline.gate.spec import CheckSpec
from digline.run.results import CheckResult, Judged, Mark, name_request
from digline.run.suite import LoadedSuite

_MOST_SOURCES = 50
"""Every key names them all, so a file for each case would swamp the baseline."""
_REASON = "the judge's verdict on this same answer, reused from the baseline, which keeps no reason"


class JudgeSources:
    """What the user's judges of one suite read."""

    def __init__(self, loaded: LoadedSuite) -> None:
        self._lines = loaded.code_lines
        self._names = loaded.code_names
        self._values: dict[str, str] = {}
        self._lock = threading.Lock()
        self._folder = loaded.path.parent.resolve()
        self._roots = (find_project_root(self._folder), Path.cwd())
        self._digest_file = cache(lambda name: digest_file(self._folder / name))

    def digest_variables(self, code: str) -> str:
        """Digests them as they stood at the judge's first request, since it may count or cache in them."""
        with self._lock:
            if code not in self._values:
                imported = index_users_modules()  # For one that is imported inside a function.
                values = []
                for (path, name), module in self._names.get(code, {}).items():
                    values.append((name, getattr(module or imported.get(path), name, None)))
                self._values[code] = digest_values(values, self._lines.get(code, {}), self._roots[0])
            return self._values[code]

    def make_key(self, request: str, check: CheckSpec) -> str:
        """Returns the key for a reply that was just got, or raises `NotReusable`."""
        return self._stamp(request, sorted(self._list_names(check)))

    def holds(self, key: str, check: CheckSpec) -> bool:
        """Tells whether all that a key names is as it was, and the judge has read nothing else so far."""
        request, *stamp = key.split("|")
        with suppress(NotReusable):
            return self._list_names(check).issubset(stamp) and key == self._stamp(request, stamp[1:])
        return False

    def _list_names(self, check: CheckSpec) -> set[str]:
        if check.code is None:
            return set()
        sources = list_sources(self._lines[check.code]) if check.code in self._lines else {UNKNOWN}
        if len(sources) > _MOST_SOURCES:
            raise NotReusable(f"it reads over {_MOST_SOURCES} files and environment variables")
        names = set()
        for path, variable, is_for_library, is_written in sources:
            if variable is not None:
                if hide_keys(variable, os.getenv(variable, "")) is not None:
                    names.add(f"${variable}")
                continue
            if path is None:
                raise NotReusable("it runs a program, lists the environment or is imported before digline")
            real = path.parent.resolve() / path.name
            is_outside = not any(real.is_relative_to(root) for root in self._roots)
            if is_outside and is_for_library:
                continue
            # No other machine has it under this name, or as it stood when it was read.
            if is_outside:
                raise NotReusable("it reads a file outside the project")
            if is_written:
                raise NotReusable("it reads a file that is written during the run")
            names.add(make_relative(real, self._folder))
        return names

    def _stamp(self, request: str, names: Sequence[str]) -> str:
        if not names:
            return request
        return "|".join([request, digest([self._read(name) for name in names]), *names])

    def _read(self, name: str) -> object:
        with unnoted():
            content = self._digest_file(name)
        if name.startswith("$") and (value := os.getenv(name[1:])) is not None:
            return [content, hide_keys(name[1:], value)]
        return content


class JudgeLog:
    """One row's requests to its judges: the marks that the baseline has left to give, and today's."""

    def __init__(
        self, check: CheckSpec, known: Judged, earlier: Judged, pinned: object, sources: JudgeSources
    ) -> None:
        """`known` is the baseline's, and `earlier` is that of the run which is replayed or resumed."""
        self._check = check
        self._pinned = pinned
        self._sources = sources
        self._unused: dict[str, Iterator[Mark]] = {key: iter(marks) for key, marks in known.items()}
        self._earlier = earlier
        self._today: dict[int, list[tuple[str, Mark]]] = {}
        """By sample number."""
        self.obstacle: str | None = None
        """Why a reply could not be kept."""

    def identify(self, judge: object, asked: object) -> str | None:
        """Returns a digest of the request and the judge, or None if the judge is not all known."""
        code = self._check.code
        try:
            if coordinate_of(judge):
                asked = [asked, find_server(judge)]
                if not is_users_class(type(judge)):
                    return digest(asked)
            if not (code and self._check.has_whole_code):
                raise NotReusable("its code is not all in the project, or shares a prompt with the target")
            return digest([asked, code, self._pinned, self._sources.digest_variables(code)])
        except NotReusable as error:
            self.obstacle = str(error)
        except CallError:
            pass  # Its URL is at fault, which the call will report.
        return None

    def take_reply(self, request: str, reply_type: type) -> tuple[str | None, Any]:
        """Returns the baseline's next reply to this request after its key, or None twice."""
        for key, marks in self._unused.items():
            is_due = name_request(key) == request and self._sources.holds(key, self._check)
            if is_due and (mark := next(marks, None)) is not None:
                reply = _rebuild_reply(mark, reply_type)
                return reply and key, reply
        return None, None

    def make_key(self, request: str, *, is_stored: bool) -> str | None:
        """Returns the key for a reply of today's, or for one that an earlier run holds."""
        if is_stored:  # Only that run saw what the judge read, and which server replied.
            keys = [key for key in self._earlier if name_request(key) == request]
            return max(keys, key=len, default=None)
        try:
            return self._sources.make_key(request, self._check)
        except NotReusable as error:
            self.obstacle = str(error)
            return None

    def add(self, sample: int, key: str | None, reply: object) -> None:
        mark = _make_mark(reply)
        if key and mark is not None:
            self._today.setdefault(sample, []).append((key, mark))

    def gather(self, samples: Iterable[int]) -> Judged:
        """Returns what an entry keeps of these samples."""
        judged: dict[str, tuple[Mark, ...]] = {}
        for sample in samples:
            for key, mark in self._today.get(sample, ()):
                judged[key] = (*judged.get(key, ()), mark)
        return dict(sorted(judged.items()))


def open_log(
    gate: Gate, case: str, check: CheckSpec, earlier: CheckResult | None, sources: JudgeSources
) -> JudgeLog | None:
    """Returns None for a row whose judge must always be asked."""
    if not (check.judge and check.implementation and check.scores_quality):
        return None
    # A canary or a calibration is there to watch a model, and `Repeated` to measure how a judge wavers.
    if not gate.config.cases[case].is_counted:
        return None
    for inner in walk(check.implementation):
        if isinstance(inner, Repeated) or not is_built_in(inner):  # The user's check may read the reason.
            return None
    pinned = [gate.config.artifact_versions.get(name) for name in gate.config.pinned]
    return JudgeLog(check, gate.find_judged(case, check), (earlier and earlier.judged) or {}, pinned, sources)


def _make_mark(reply: object) -> Mark | None:
    if isinstance(reply, JudgeReply):
        return reply.score
    if isinstance(reply, ClaimReply):
        return reply.supported, reply.total
    if isinstance(reply, VerdictsReply):
        return tuple(int(verdict.met) for verdict in reply.verdicts)
    return None


def _rebuild_reply(mark: Mark, reply_type: type) -> Any:
    """Returns None for a mark of another shape, which only a hand could have written."""
    match mark:
        case int() | float() if reply_type is JudgeReply:
            return JudgeReply(mark, _REASON)
        case (supported, total) if reply_type is ClaimReply and 0 <= supported <= total:
            return ClaimReply(supported, total, _REASON)
        case tuple() if reply_type is VerdictsReply:
            return VerdictsReply([ItemVerdict(item, met == 1, _REASON) for item, met in enumerate(mark, 1)])
    return None

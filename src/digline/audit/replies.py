"""Keeps the judge's replies of an audit, so that the next one pays only for what is new.

A reply names the check, the judge and the prompt that it answers. What it does not name is in its file's
name: the code behind the check, and the suite's prompt files. A judge of the user's may read other files too,
so those are noted as they are read, and an edit to any of them ends all the replies in the file.
"""

import contextlib
import json
import threading
from collections import defaultdict, deque
from pathlib import Path

from digline._util.files import digest_file
from digline._util.reads import Read, Reads, unnoted
from digline.core.digest import digest
from digline.gate.spec import CheckSpec, SuiteSpec
from digline.run.results import JudgeRecord, RunFiles
from digline.store.format import NEWEST_FORMAT, RunLine, read_record, to_line
from digline.store.paths import StorePaths

_FILES_KEPT = 20


class KeptReplies:
    """Thread-safe. `reads` has watched the suite being loaded. A disk that fails only loses the replies."""

    def __init__(
        self, paths: StorePaths, spec: SuiteSpec, check: CheckSpec, reads: Reads, *, fresh: bool
    ) -> None:
        """Reads the replies that still stand. If they do not, or are not wanted, it deletes them."""
        name = digest(
            [NEWEST_FORMAT, str(paths.folder), check.key, check.code, spec.config.artifact_versions]
        )
        self._path = paths.runs / f"{name}.audit"
        self._is_on = spec.record_responses
        self.by_case: dict[str, list[JudgeRecord]] = defaultdict(list)
        self._files: dict[str, str | None] = {}
        self._lock = threading.Lock()
        self._unnoted: deque[Read] = deque()
        if check.code:
            reads.recent = self._unnoted
            # The loader lists the suite's own folder, where any new file would otherwise count.
            for path in set[Path]().union(*reads.on_load.values()) - {paths.folder}:
                self._unnoted.append(Read(path, by_check=True))
        if not self._is_on:
            return
        with contextlib.suppress(OSError):
            paths.make_runs_folder()
            if fresh or not self._read():
                self.by_case.clear()
                self._files.clear()
                self._path.unlink(missing_ok=True)
            self._path.touch(0o600)
            newest_first = sorted(paths.runs.glob("*.audit"), key=lambda path: -path.stat().st_mtime)
            for path in newest_first[_FILES_KEPT:]:
                path.unlink()

    def _read(self) -> bool:
        try:
            for text in self._path.read_bytes().splitlines():
                line = read_record(json.loads(text), RunLine, NEWEST_FORMAT)
                if line.reply:
                    self.by_case[line.reply.case].append(line.reply)
                if line.files:
                    self._files.update(line.files.target)
        except (OSError, ValueError):
            return False
        return all(_digest(Path(name)) == then for name, then in self._files.items())

    def add(self, reply: JudgeRecord) -> None:
        if not self._is_on:
            return
        with self._lock, contextlib.suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            if files := self._note_files():
                file.write(f"{to_line(RunLine(files=RunFiles(files)))}\n")
            file.write(f"{to_line(RunLine(reply=reply))}\n")

    def _note_files(self) -> dict[str, str | None]:
        files = {}
        while self._unnoted:
            path = self._unnoted.popleft().path
            # Of source files, the check's digest covers just the parts that matter.
            if path.suffix != ".py" and str(path) not in self._files:
                files[str(path)] = self._files[str(path)] = _digest(path)
        return files


def _digest(path: Path) -> str | None:
    with unnoted():
        return digest_file(path)

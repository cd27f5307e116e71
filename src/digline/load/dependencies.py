"""Works out which files a suite is made of, from what the process has read.

Python reports an import only the first time, so a module that another suite or a test imported first would be
missed. That is why a file's imports are read from its syntax, and all else is taken from `Reads`.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from digline._util.files import digest_file, find_project_root, is_users_file, make_relative
from digline._util.git import find_ignored
from digline._util.globs import covers, list_matches
from digline._util.reads import OWN_READS, Read, Reads, unnoted
from digline.load.imports import list_candidates, list_import_roots, list_origins
from digline.run.results import RunFiles
from digline.run.suite import LoadedSuite
from digline.run.target import fixture_names


class Dependencies:
    """The files of one suite. `root` is pytest's, and stands for the project where there is no git."""

    def __init__(self, reads: Reads, loaded: LoadedSuite, root: Path) -> None:
        self._reads = reads
        self.loaded = loaded
        self._folder = loaded.path.parent.resolve()
        self._roots = (find_project_root(self._folder), root.resolve())
        self._import_roots = tuple(list_import_roots(self._folder))
        self._list_importable = cache(self._search_importable)
        self._name = cache(self._find_name)
        self._is_in_project = cache(self._lies_in_project)
        self._recent: deque[Read] = deque()
        self._lock = threading.Lock()
        self._seen: set[Read] = set()
        self._digested: dict[Path, tuple[int, ...]] = {}
        """The times at which each was last modified."""
        self._withdrawn: set[Path] = set()
        self._is_ignored = cache(lambda name: bool(find_ignored(self._folder, [name])))
        self._has_begun = False
        self._whole_suite: set[str] = set()
        """What a skip compares without being told. Empty if the suite is never skipped."""

    def list_loaded(self, files: Iterable[Path]) -> list[Path]:
        """Returns these files with all that they import, and read as they load.

        A folder among them was listed. A path that does not exist was looked for, or could be imported.
        """
        return self._follow(files, lambda file: self._reads.on_load.get(file, ()))

    def _follow(self, files: Iterable[Path], list_read: Callable[[str], Iterable[Path]]) -> list[Path]:
        reached: dict[Path, None] = {}
        waiting = list(files)
        for path in waiting:
            if path not in reached:
                reached[path] = None
                if path.suffix.lower() in (".py", ".toml") and path.is_file():
                    waiting += sorted(list_read(os.path.realpath(path)))
                    waiting += self._list_importable(path)
        return list(reached)

    def _search_importable(self, file: Path) -> list[Path]:
        """Returns each of the user's paths that an import in the file could load, existing or not."""
        paths = []
        if is_users_file(str(file)):
            for origin in list_origins(file):
                for candidates in list_candidates(origin, file.parent, self._import_roots):
                    paths += [path for path, _ in candidates]
        return paths

    def prepare(self) -> None:
        """Call this when collection ends, as a skip is decided then: a fixture may add to `sys.path`."""
        if self.loaded.suite.depends_on or self.loaded.has_known_target:
            self._whole_suite = set(map(self._name, self.list_loaded([self.loaded.path, *self._conftests])))

    def resume(self) -> None:
        """Takes all that is read from now on for this suite's, until `pause`."""
        self._reads.recent = self._recent

    def pause(self) -> None:
        self._reads.recent = None

    @contextlib.contextmanager
    def overlapping(self) -> Iterator[None]:
        """In this block other suites run too, and each tells its reads from theirs with `claim_reads`."""
        self._reads.overlapping.append(self._recent)
        try:
            yield
        finally:
            self._reads.overlapping = []
            # A module that they share may have read a file for another suite, and kept it for this one.
            with self._lock, unnoted():
                modules = [path for path in self._digested if is_users_file(str(path))]
                self._recent += self._add_kept(modules, by_check=False)

    def claim_reads(self) -> None:
        """Takes what this thread reads, and those that it starts, for this suite's alone."""
        OWN_READS.set(self._recent)

    def take_files(self) -> RunFiles | None:
        """Returns what the run has read or written since the last call, if anything. Thread-safe."""
        with self._lock, unnoted():
            files = self._take_read()
            if not self._has_begun:
                self._has_begun = True
                files = self._take_loaded() | (files or RunFiles())
            if written := self._take_written():
                files = (files or RunFiles()) | written
            return files

    @cached_property
    def _declared(self) -> set[str]:
        return list_matches(self._folder, self.loaded.suite.depends_on)

    @cached_property
    def _conftests(self) -> list[Path]:
        return [parent / "conftest.py" for parent in self.loaded.path.parents if self._is_in_project(parent)]

    def _take_loaded(self) -> RunFiles:
        """Returns the files that the target was made of before its first call."""
        loaded = self.loaded
        code = loaded.target_code
        start = list(code.modules)
        for line, path in tuple(self._reads.on_import.get(os.path.realpath(loaded.path), ())):
            if line in code.lines:
                start.append(path)
        if fixture_names(loaded.target):
            start += self._conftests
        files = self._describe(self._add_kept(start, by_check=False))

        # Each has its own place in the fingerprint, where an edit to one case or check outdates no other.
        apart = dict.fromkeys([loaded.path.name, *loaded.cases_files])
        declared = sorted(self._declared - files.target.keys() - apart.keys())
        everything = [loaded.path, *self._conftests] if self._whole_suite else []
        return files | RunFiles(
            apart,
            {name: digest_file(self._folder / name) for name in declared},
            tuple(name for name in declared if name in self._whole_suite),
            self._list_on_call(read.path for read in self._add_kept(everything)),
        )

    def _add_kept(self, files: Iterable[Path], *, by_check: bool = True) -> list[Read]:
        """Adds what these files import, and what those read for an earlier caller and may have kept."""

        def list_read(file: str) -> Iterator[Path]:
            for _, path in tuple(self._reads.on_import.get(file, ())):
                yield path
            for read in tuple(self._reads.on_call.get(file, ())):
                if by_check or not read.by_check:
                    yield read.path

        return [Read(path, by_check) for path in self._follow(files, list_read)]

    def _take_read(self) -> RunFiles | None:
        reads = []
        while self._recent:
            read = self._recent.popleft()
            if read not in self._seen:
                self._seen.add(read)
                reads.append(read)
        if not reads:
            return None
        modules = [read.path for read in reads if not read.by_check and is_users_file(str(read.path))]
        files = self._describe([*reads, *self._add_kept(modules, by_check=False)])
        of_checks = {self._name(read.path) for read in reads if read.by_check} & self._declared
        on_call = self._list_on_call(read.path for read in reads)
        return files | RunFiles(of_checks=tuple(of_checks), on_call=on_call)

    def _describe(self, reads: Iterable[Read]) -> RunFiles:
        digests: dict[str, str | None] = {}
        for path, by_check in reads:
            if by_check or path in self._digested:
                continue
            if (self._is_in_project(path) or is_users_file(str(path))) and (now := digest_file(path)):
                self._digested[path] = _find_modified(path)
                digests[self._name(path)] = now
        return RunFiles(digests)

    def _list_on_call(self, paths: Iterable[Path]) -> tuple[str, ...]:
        if not self._whole_suite:
            return ()
        names = set()
        for path in paths:
            name = self._name(path)
            if name in self._whole_suite or name in self._declared:
                continue
            if os.path.exists(path) and self._is_in_project(path) and not self._is_covered_folder(path):  # noqa: PTH110
                names.add(name)
        return tuple(sorted(names))

    def _is_covered_folder(self, path: Path) -> bool:
        return path.is_dir() and any(covers(glob, self._name(path)) for glob in self.loaded.suite.depends_on)

    def _take_written(self) -> RunFiles | None:
        """Withdraws the application's scratch. Any other file that it writes counts as it stands now.

        Scratch is what it creates, what it writes and git ignores, and a declared file that it only writes.
        """
        reads = self._reads
        written = reads.written.copy() - self._withdrawn
        digests: dict[str, str | None] = {}
        for path in written | (reads.handed_over.copy() - self._withdrawn):
            is_read = path in self._digested
            now = _find_modified(path) if is_read else ()
            has_changed = is_read and (now != self._digested[path] or len(now) > 1)
            if not (has_changed or (path in written and self._is_in_project(path))):
                continue
            name = self._name(path)
            if path in reads.created or (name in self._declared and not is_read) or self._is_ignored(name):
                self._withdrawn.add(path)
                digests[name] = None
                if path.parent in self._digested:
                    digests[self._name(path.parent)] = None
            elif has_changed:
                self._digested[path] = now
                digests[name] = digest_file(path)
        return RunFiles(digests) if digests else None

    def _find_name(self, path: Path) -> str:
        return make_relative(Path(os.path.realpath(path.parent), path.name), self._folder)

    def _lies_in_project(self, path: Path) -> bool:
        real = Path(os.path.realpath(path.parent), path.name)
        return any(real.is_relative_to(root) for root in self._roots)


def _find_modified(path: Path) -> tuple[int, ...]:
    times = []
    for file in (path, Path(f"{path}-wal")):  # SQLite may write only to the second.
        with contextlib.suppress(OSError):
            status = file.stat()
            if status.st_size:
                times.append(status.st_mtime_ns)
    return tuple(times)

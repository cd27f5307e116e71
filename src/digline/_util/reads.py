"""Notes which of the user's files this process imports and reads, through Python's audit events.

A read is credited to all of the user's files on the stack, up to the module that is being imported, because
any of them may keep what was read for a later caller. Writes are noted too, since a file that the
application writes may be its scratch and not its source.

`list_sources` says what some lines of the user's have read, and that includes environment variables.

The plugin starts this before the first `conftest.py`, so it must stay cheap to import.
"""

import contextlib
import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, cached_property
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from digline._util.context import setting
from digline._util.installed import is_installed, is_users_file

_LISTINGS = frozenset({"os.listdir", "os.scandir"})
_HANDED_OVER = frozenset({"sqlite3.connect", "subprocess.Popen"})
_EVENTS = frozenset({"open", "exec", "os.rename", *_LISTINGS, *_HANDED_OVER})
_TOOLS_FOLDERS = frozenset({".git", ".digline", "__pycache__", ".pytest_cache"})
# These open source files to import them, which `exec` reports even from cached bytecode, or to quote them.
_SOURCE_READERS = frozenset({"importlib._bootstrap_external", "_frozen_importlib_external", "tokenize"})
# These look into the environment for their caller. The rest of Python does so for the machine's settings.
_ENVIRONMENT_READERS = frozenset({"os", "collections", "collections.abc", "string"})

IS_CHECKING = ContextVar("digline_is_checking", default=False)
"""Set while checks run, since what they read does not shape an answer."""
_IS_UNNOTED = ContextVar("digline_is_unnoted", default=False)
OWN_READS: "ContextVar[deque[Read] | None]" = ContextVar("digline_own_reads", default=None)
"""While suites overlap: where the reads go of the one that this thread works for."""


def unnoted() -> contextlib.AbstractContextManager[None]:
    """Hides what digline reads for its own ends, which is no source of an answer."""
    return setting(_IS_UNNOTED, True)


class Read(NamedTuple):
    path: Path
    by_check: bool


class Source(NamedTuple):
    """A file or an environment variable. With neither, it stands for what cannot be told."""

    path: Path | None = None
    variable: str | None = None
    is_for_library: bool = False
    """An installed package opened it, which may be for its own ends."""
    is_written: bool = False


UNKNOWN = Source()
Lines = Mapping[str, set[int]]
"""Some of the user's code: by the real path of each file, the numbers of its lines."""
Names = Mapping[tuple[Path, str], ModuleType | None]
"""Some of the user's variables: by its file and its name, the module that holds each, if that is imported."""


class Reads:
    """Notes files from its creation until `stop`. Its tables are by the real path of the reader."""

    def __init__(self) -> None:
        self.on_load: defaultdict[str, set[Path]] = defaultdict(set)
        """What was read during collection."""
        self.on_call: defaultdict[str, set[Read]] = defaultdict(set)
        """What was read after it."""
        self.on_import: defaultdict[str, set[tuple[int, Path]]] = defaultdict(set)
        """What a module's own statements read, each with its line."""
        self.by_line: defaultdict[str, set[tuple[int, Source]]] = defaultdict(set)
        """All but imports, each with its line. Under "" is what checks read with no line on the stack."""
        self.written: set[Path] = set()
        self.created: set[Path] = set()
        """Those of the `written` files that were not there before."""
        self.handed_over: set[Path] = set()
        """What may be written unseen: it is open both ways, or given to SQLite or another program."""
        self.is_collected = False
        self.recent: deque[Read] | None = None
        """Where the reads of the suite that is running go, whichever thread makes them."""
        self.overlapping: list[deque[Read]] = []
        """The same for each of several that are running. All get a read whose thread works for none."""
        self._suite: Path | None = None
        self._resolve = cache(os.path.realpath)
        self._to_path = cache(_to_users_path)
        self._executed: set[str] = set()
        self._earlier = list(sys.modules.values())
        _install_hook().append(self)
        if type(os.environ) is os._Environ:
            os.environ.__class__ = _NotedEnvironment

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            _install_hook().remove(self)
        if type(os.environ) is _NotedEnvironment and not _install_hook():
            os.environ.__class__ = os._Environ  # type: ignore[assignment]

    @contextlib.contextmanager
    def loading(self, suite: Path) -> Iterator[None]:
        """Credits the suite with the files that digline's loader reads."""
        self._suite = suite
        try:
            yield
        finally:
            self._suite = None

    def note(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        module = caller.f_globals.get("__name__", "")
        if event == "open" and module in _SOURCE_READERS:
            return
        if event in _LISTINGS and "importlib" in module:
            return  # It lists every folder on `sys.path`.
        if event == "subprocess.Popen" and not _is_for_library(caller):
            self.note_source(UNKNOWN, caller)
        flags = arguments[2] if event == "open" else 0
        is_write = event == "os.rename" or flags & (os.O_WRONLY | os.O_TRUNC)
        for name in _list_names(event, arguments):
            path = self._to_path(os.path.abspath(name))  # noqa: PTH100  This runs for every `open`.
            if path is None:
                continue
            if (is_write or flags & os.O_CREAT) and not os.path.lexists(path):
                self.created.add(path)
            if is_write or (flags & os.O_RDWR and path in self.created):
                self.written.add(path)
                continue
            if event in _HANDED_OVER or flags & os.O_RDWR:
                self.handed_over.add(path)
            self._credit(path, caller, is_listing=event in _LISTINGS)
            if event == "exec":
                self._executed.add(self._resolve(str(path)))
            else:
                self.note_source(Source(path, is_for_library=_is_for_library(caller)), caller)

    def note_source(self, source: Source, caller: FrameType) -> None:
        frames, is_import = _list_users_frames(caller)
        for frame in frames:
            self.by_line[self._resolve(frame.f_code.co_filename)].add((frame.f_lineno, source))
        if IS_CHECKING.get() and not (frames or is_import):
            self.by_line[""].add((0, source))

    def has_watched(self, files: Iterable[str]) -> bool:
        """Tells whether none of these files was imported unseen, before it began."""
        return self._executed.issuperset(self._earlier_files.intersection(files))

    @cached_property
    def _earlier_files(self) -> set[str]:
        return set(map(str, index_users_modules(self._earlier)))

    def _credit(self, path: Path, caller: FrameType, *, is_listing: bool) -> None:
        frames, is_import = _list_users_frames(caller)
        readers = [self._resolve(frame.f_code.co_filename) for frame in frames]
        if is_import and frames:
            self.on_import[readers[-1]].add((frames[-1].f_lineno, path))
        if is_listing and not frames:
            return
        if not self.is_collected:
            if self._suite and not (is_import or is_listing):
                readers.append(self._resolve(str(self._suite)))
            for reader in readers:
                self.on_load[reader].add(path)
            return
        read = Read(path, IS_CHECKING.get())
        for reader in readers:
            self.on_call[reader].add(read)
        if self.overlapping:
            own = OWN_READS.get()
            for recent in self.overlapping if own is None else [own]:
                recent.append(read)
        elif self.recent is not None:
            self.recent.append(read)


def index_users_modules(modules: Iterable[ModuleType] | None = None) -> dict[Path, ModuleType]:
    """Returns the user's modules by their real paths, out of these or else of all that are imported."""
    found = {}
    for module in modules or list(sys.modules.values()):
        with contextlib.suppress(AttributeError):
            file = str(object.__getattribute__(module, "__file__"))  # A lazy one must not load.
            if is_users_file(file):
                found[Path(file).resolve()] = module
    return found


def list_sources(lines: Lines) -> set[Source]:
    """Returns what these lines have read so far, themselves or through whatever they called."""
    reads = next(reversed(_install_hook()), None)  # One session may run inside another.
    if reads is None or not reads.has_watched(lines):
        return {UNKNOWN}
    sources = set()
    for file, numbers in {**lines, "": {0}}.items():
        for line, source in tuple(reads.by_line.get(file, ())):
            if line in numbers:
                sources.add(source._replace(is_written=source.path in reads.written))
    return sources


class _NotedEnvironment(os._Environ):  # type: ignore[type-arg]
    """The class that `os.environ` is given, since Python has no audit event for it."""

    def __getitem__(self, name: str) -> Any:
        _note_variable(Source(variable=name), sys._getframe(1))
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _note_variable(UNKNOWN, sys._getframe(1))
        return super().__iter__()


def _note_variable(source: Source, caller: FrameType) -> None:
    while caller.f_back and (
        caller.f_globals.get("__name__") in _ENVIRONMENT_READERS or caller.f_code.co_name == "expandvars"
    ):
        caller = caller.f_back
    if not _is_tooling(caller):
        for reads in tuple(_install_hook()):
            reads.note_source(source, caller)


def _is_tooling(frame: FrameType) -> bool:
    """Tells whether a frame is Python's, pytest's or digline's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_known = package in sys.stdlib_module_names or package in ("digline", "_pytest")
    return is_known and not is_users_file(frame.f_code.co_filename)


def _is_for_library(frame: FrameType) -> bool:
    while frame.f_back and _is_tooling(frame):
        frame = frame.f_back
    return not is_users_file(frame.f_code.co_filename)


@cache
def _install_hook() -> list[Reads]:
    """Returns the listeners of the process's one hook, since an audit hook cannot be removed."""
    listeners: list[Reads] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and listeners and not _IS_UNNOTED.get():
            # A bad argument is left for the audited call to refuse.
            with contextlib.suppress(OSError, TypeError, ValueError):
                for reads in tuple(listeners):
                    reads.note(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
    return listeners


def _list_names(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """Returns the files of an event. Of another program, only those among its arguments are known."""
    if event == "exec":
        name = getattr(arguments[0], "co_filename", "")
        return [name] if is_users_file(name) else []
    if event == "subprocess.Popen":
        _, words, folder, _ = arguments
        names = [str(Path(folder or ".", os.fsdecode(word))) for word in words[1:]]
        return list(filter(os.path.isfile, names))
    given = arguments[1] if event == "os.rename" else arguments[0]
    if isinstance(given, int):
        return []
    name = os.fsdecode(given or ".")
    if event == "sqlite3.connect":
        return list(filter(os.path.isfile, [name.removeprefix("file:").partition("?")[0]]))
    return [name]


def _to_users_path(name: str) -> Path | None:
    path = Path(name)
    if is_installed(name) or not _TOOLS_FOLDERS.isdisjoint(path.parts):
        return None
    return path


def _list_users_frames(frame: FrameType | None) -> tuple[list[FrameType], bool]:
    """Returns the user's frames up to the innermost module that is being imported, and whether one is.

    So what a library reads as it is imported is credited to nobody.
    """
    frames = []
    while frame:
        file = frame.f_code.co_filename
        if is_users_file(file):
            frames.append(frame)
        is_import = frame.f_code.co_name == "<module>" and not file.startswith("<")
        if is_import and frame.f_globals.get("__name__") != "__main__":
            return frames, True
        frame = frame.f_back
    return frames, False

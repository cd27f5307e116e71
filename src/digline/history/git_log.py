"""Reads every committed version of a baseline, through the `git` command.

`git log --follow` is not used. It takes a new environment's file for a copy of its sibling and goes on in
that one's history, pairs files by likeness when a folder of near-equal ones moves, and loses commits at
merges. Here the commits are walked one by one instead. Where the file first appears, the walk goes on only
in a baseline that the same commit deleted and that holds the same rows.

Only plumbing commands are run, so a user's `log.*` and `diff.*` settings change nothing.
"""

import os
import posixpath
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from digline._util.files import format_path
from digline._util.git import Git
from digline.core.errors import Refusal
from digline.history.entries import Commit, HistoryEntry
from digline.store.baselines import compute_key, read_baseline
from digline.store.format import Malformed, NewerFormat
from digline.store.paths import ROOT, StorePaths

_BASELINES = f"{ROOT}/*/baselines/*/*.json"
_EDIT = re.compile(r"^\0(\w+)\0(.*)\0(.*)\n+(\d+)\t(\d+)\t", re.MULTILINE)
"""A commit's id, date and subject, and the lines that it added to a file and removed."""


@dataclass(frozen=True, slots=True)
class _Change:
    """A commit that changed a file, and the file as it left it."""

    commit: Commit
    parents: tuple[str, ...]
    data: bytes | None


class GitLog:
    """The log of the baselines in one suite's folder."""

    def __init__(self, folder: Path, first_promotion: str) -> None:
        self._first_promotion = first_promotion
        self._folder = folder
        self._git = Git(
            folder,
            "the history is read",
            "The history is the baseline's git log: "
            "work in a clone, or run `git init` and commit the .digline folder.",
        )
        self.is_shallow = self._git.is_shallow
        self._commits: list[str] = []
        if self._git.run("rev-parse", "--quiet", "--verify", "HEAD").returncode == 0:
            # Newest first, and no commit after one of its parents, whatever the committers' clocks said.
            self._commits = self._git.read("rev-list", "--date-order", "HEAD", "--").decode().split()

    def read_versions(self, places: Sequence[Path]) -> Iterator[HistoryEntry]:
        """Yields the versions of the first of these files that was ever committed, the newest first."""
        newest = self._find_newest(places)
        waiting = {newest.commit.id: newest}
        for commit in self._commits:
            change = waiting.pop(commit, None)
            if change is None:
                continue
            earlier = {}
            for parent in change.parents:
                if before := self._step_back(change, parent):
                    earlier[before.commit.id] = before
            waiting = earlier | waiting
            yield _read_version(change, previous=next(iter(earlier), None))

    def credit_prompts(self, entries: Sequence[HistoryEntry]) -> tuple[HistoryEntry, ...]:
        """Gives each edit of a prompt file to its own commit, which gets an entry if it promoted nothing."""
        by_commit = {}
        names = {}
        for entry in entries:
            by_commit[entry.commit.id] = entry
            for name in entry.config.artifacts:
                names[_locate_prompt(entry, name)] = name
        editors: dict[str, set[str]] = {}
        for path, name in names.items():
            for commit, lines in self._list_edits(path):
                editors.setdefault(path, set()).add(commit.id)
                entry = by_commit.setdefault(commit.id, HistoryEntry(commit, "not_promoted"))
                entry.prompt_edits[name] = lines

        for entry in entries:
            for difference in entry.differences:
                path = _locate_prompt(entry, difference.name)
                if difference.kind == "artifact" and path in editors:
                    editor = self._find_editor(entry.commit.id, path, editors[path])
                    if editor != entry.commit.id:
                        entry.earlier_edits[difference.name] = editor
        since_first = self._commits[: self._commits.index(entries[-1].commit.id) + 1]
        return tuple(by_commit[commit] for commit in since_first if commit in by_commit)

    def _find_editor(self, start: str, path: str, editors: Container[str]) -> str:
        """Returns the commit that last edited a prompt as of `start`. Failing that, it is `start` itself."""
        last = None if start in editors else self._find_change(start, path)
        if last and last.commit.is_merge:
            # It is the last that did so on the merged side, or else the merge.
            side = f"{last.parents[0]}..{last.commit.id}"
            found = self._git.read("rev-list", "-1", "--no-merges", side, "--", path)
            return found.decode().strip() or last.commit.id
        if last and last.commit.id in editors:
            return last.commit.id
        return start

    def _list_edits(self, path: str) -> Iterator[tuple[Commit, tuple[int, int]]]:
        if PurePosixPath(path).parts[0] in ("..", "/"):
            return
        commits = self._git.read("rev-list", "--no-merges", "HEAD", "--", path)
        options = "--stdin", "-r", "--numstat", "--diff-filter=M", "--encoding=UTF-8"
        text = self._git.read(
            "diff-tree", *options, "--format=%x00%H%x00%cI%x00%s", "--", path, stdin=commits
        )
        for commit, date, subject, added, removed in _EDIT.findall(text.decode(errors="replace")):
            yield Commit(commit, date, subject, path), (int(added), int(removed))

    def _find_newest(self, places: Sequence[Path]) -> _Change:
        if self._commits:
            for place in places:
                path = self._git.prefix + place.relative_to(self._folder).as_posix()
                if change := self._find_change("HEAD", path):
                    return change
        if present := next(filter(Path.exists, places), None):
            raise Refusal(
                f"the baseline {format_path(present)} has never been committed on this branch, so it has no "
                "history. Commit it, and if it was moved, the removal of the old file with it."
            )
        raise Refusal(
            f"there is no baseline {format_path(places[0])}, and none was ever committed on this branch. "
            f"Record one with `{self._first_promotion}`, and commit it."
        )

    def _step_back(self, change: _Change, parent: str) -> _Change | None:
        """Returns the change before this one on a parent's side, under the old path if the file was moved."""
        earlier = self._find_change(parent, change.commit.path)
        is_added = change.data is not None and (earlier is None or earlier.data is None)
        if is_added and (old_path := self._find_renamed(change, parent)):
            return self._find_change(parent, old_path)
        return earlier

    def _find_change(self, start: str, path: str) -> _Change | None:
        """Returns the last change to a file as of the commit `start`."""
        shape = "--format=%H%x00%P%x00%cI%x00%s"
        text = self._git.read("rev-list", "-1", "--encoding=UTF-8", shape, start, "--", path)
        if not text:
            return None
        _header, _, fields = text.decode(errors="replace").partition("\n")
        commit_id, parents, date, subject = fields.split("\0", 3)
        commit = Commit(commit_id, date, subject.removesuffix("\n"), path, is_merge=" " in parents)
        return _Change(commit, tuple(parents.split()), self._read_file(commit_id, path))

    def _find_renamed(self, change: _Change, parent: str) -> str | None:
        """Returns the path that a file which is new in this commit had in its parent, if it was moved."""
        commit, path = change.commit.id, change.commit.path

        def list_baselines(status: str) -> list[str]:
            options = "-r", "-z", "--name-only", "--no-renames", f"--diff-filter={status}"
            names = os.fsdecode(self._git.read("diff-tree", *options, parent, commit)).split("\0")
            return [name for name in names if PurePosixPath(name).match(_BASELINES)]

        added = list_baselines("A")
        for old in sorted(list_baselines("D"), key=lambda deleted: _measure_distance(deleted, path)):
            data = self._read_file(parent, old)
            if not _is_same_suite(data, change.data):
                continue
            # If it is as much like an added file that is nearer, that is where it went.
            nearer = [new for new in added if _measure_distance(old, new) < _measure_distance(old, path)]
            if not any(_is_same_suite(data, self._read_file(commit, new)) for new in nearer):
                return old
        return None

    def _read_file(self, commit: str, path: str) -> bytes | None:
        reply = self._git.read("cat-file", "--batch", stdin=os.fsencode(f"{commit}:{path}\n"))
        header, _, content = reply.partition(b"\n")
        return None if header.endswith(b" missing") else content[:-1]


def _locate_prompt(entry: HistoryEntry, name: str) -> str:
    folder = StorePaths.of_baseline(Path(entry.commit.path)).folder
    return posixpath.normpath(posixpath.join(folder.as_posix(), name))


def _measure_distance(old: str, new: str) -> tuple[bool, ...]:
    """Orders the moves that a file may have made. One that keeps the environment is the likeliest."""
    before = StorePaths.of_baseline(Path(old))
    after = StorePaths.of_baseline(Path(new))
    parts = ("environment", "name", "tenant", "folder")
    return tuple(getattr(before, part) != getattr(after, part) for part in parts)


def _is_same_suite(old: bytes | None, new: bytes | None) -> bool:
    """Tells whether two files are equal, or share more than half of the rows of the smaller."""
    fewer, more = sorted((_list_rows(old), _list_rows(new)), key=len)
    return old == new or 2 * len(fewer & more) > len(fewer)


def _list_rows(data: bytes | None) -> set[tuple[str, str]]:
    try:
        entries = read_baseline(data or b"").entries
    except Malformed:
        return set()
    rows = set()
    for case, by_key in entries.items():
        for entry in by_key.values():
            rows.add((case, entry.check))
    return rows


def _read_version(change: _Change, previous: str | None) -> HistoryEntry:
    if change.data is None:
        return HistoryEntry(change.commit, "deleted", previous)
    entry = HistoryEntry(change.commit, "read", previous, compute_key(change.data))
    try:
        entry.baseline = read_baseline(change.data)
    except Malformed as error:
        entry.state = "newer" if isinstance(error, NewerFormat) else "damaged"
        entry.problem = str(error)
    return entry

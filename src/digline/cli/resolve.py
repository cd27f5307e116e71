"""The verb `resolve`, which settles git's conflicts in baselines and snapshots.

It loads no suite, since that may be in conflict too. The three versions of a file come from git's stages or,
if the conflict was staged or committed as it stood, from its markers.
"""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from digline._util.files import format_path, join_command
from digline._util.git import Git
from digline.cli.common import print_text
from digline.core.errors import Refusal
from digline.core.wording import pluralize
from digline.gate.snapshots import SnapshotEntry
from digline.report.text import to_one_line
from digline.run.masking import MASKER
from digline.store.baselines import read_baseline, write_baseline
from digline.store.format import to_builtins, unpack
from digline.store.merge import Merger
from digline.store.paths import ROOT

Versions = Sequence[bytes | None]
"""The base, ours and theirs, with None for a side that lacks the file."""

_SNAPSHOT = ".verdicts"
_CONFLICT = re.compile(
    rb"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n(?P<base>.*?))?^={7}\r?\n(?P<theirs>.*?)^>{7}[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def resolve_verb(arguments: argparse.Namespace) -> int:
    git = Git(
        Path.cwd(), "conflicts are read", "Run `digline resolve` in the checkout that has the conflict."
    )
    conflicts = _find_conflicts(git)
    if arguments.files:
        by_path = {(git.top / name).resolve(): name for name in conflicts}
        for file in arguments.files:
            if file.resolve() not in by_path:
                raise Refusal(f"{file} is no baseline or snapshot in conflict. `git status` lists those.")
        conflicts = {by_path[file.resolve()]: conflicts[by_path[file.resolve()]] for file in arguments.files}
    if not conflicts:
        print_text("No baseline or snapshot is in conflict.")
        return 0

    problems = []
    for name, versions in conflicts.items():
        try:
            _resolve_file(git, name, versions)
        except (ValueError, OSError) as error:
            problems.append(f"{format_path(git.top / name)} is still in conflict: {str(error).rstrip('.')}.")
    if problems:
        fix = "If one side is damaged, take the other with `git restore --ours FILE` or `--theirs`."
        raise Refusal("\n".join([*problems, fix]))
    print_text("\n".join(["", "Next:", *(f"  {step}" for step in _list_next_steps(git))]))
    return 0


def _read_stages(git: Git) -> dict[str, list[str | None]]:
    """Returns the blobs of each unmerged file."""
    stages: dict[str, list[str | None]] = {}
    for line in os.fsdecode(git.read("ls-files", "--unmerged", "-z")).split("\0")[:-1]:
        facts, name = line.split("\t", 1)
        _, blob, stage = facts.split()
        stages.setdefault(name, [None, None, None])[int(stage) - 1] = blob
    return stages


def _find_conflicts(git: Git) -> dict[str, Versions]:
    stages = _read_stages(git)
    conflicts: dict[str, Versions] = {}
    for name in dict.fromkeys(os.fsdecode(git.read("ls-files", "-z")).split("\0")[:-1]):
        if not (name.endswith(_SNAPSHOT) or PurePosixPath(name).match(f"{ROOT}/*/baselines/*/*.json")):
            continue
        if name in stages:
            conflicts[name] = [git.read("cat-file", "blob", blob) if blob else None for blob in stages[name]]
        elif (git.top / name).is_file() and _CONFLICT.search(data := (git.top / name).read_bytes()):
            base, ours, theirs = (
                _CONFLICT.sub(rb"\g<%s>" % side, data) for side in (b"base", b"ours", b"theirs")
            )
            has_base = all(match["base"] is not None for match in _CONFLICT.finditer(data))
            conflicts[name] = [base if has_base else None, ours, theirs]
    return conflicts


def _resolve_file(git: Git, name: str, versions: Versions) -> None:
    """Writes and stages the merged file, and says so. Raises `ValueError` if a version cannot be read."""
    path = git.top / name
    base, ours, theirs = versions
    merger = Merger(partial(_merge_text, git))
    if ours is None or theirs is None:
        data = ours or theirs
        if data:
            _read(name, data)
            merger.clashes.append("one side removed or moved the file, and one changed it; kept it")
    elif name.endswith(_SNAPSHOT):
        entries = merger.merge_snapshots(*(_read_snapshot(version or b"{}") for version in versions))
        data = f"{json.dumps(to_builtins(entries), indent=2)}\n".encode()
    else:
        before = read_baseline(base) if base else None
        data = write_baseline(merger.merge_baselines(before, read_baseline(ours), read_baseline(theirs)))

    if data:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    git.read("update-index", "--add", "--remove", "--", name)
    clashes = pluralize(len(merger.clashes), "clash", "clashes") if merger.clashes else "no clash"
    lines = [f"Resolved and staged {format_path(path)}, with {clashes}."]
    lines += [f"  {clash}" for clash in merger.clashes]
    print_text("\n".join(to_one_line(MASKER.text(line)) for line in lines))


def _read(name: str, data: bytes) -> object:
    return _read_snapshot(data) if name.endswith(_SNAPSHOT) else read_baseline(data)


def _read_snapshot(data: bytes) -> dict[str, SnapshotEntry]:
    return unpack(data.decode(), dict[str, SnapshotEntry])


def _merge_text(git: Git, base: str, ours: str, theirs: str) -> str | None:
    """Has git merge a prompt's lines, so that they come out as they did in the prompt's own file."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for path, text in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(text.encode(errors="surrogatepass"))
        done = git.run("merge-file", "--stdout", *map(str, paths))
    return None if done.returncode else done.stdout.decode(errors="surrogatepass")


def _list_next_steps(git: Git) -> list[str]:
    steps = []
    if others := [format_path(git.top / name) for name in _read_stages(git)]:
        steps.append(to_one_line(f"Resolve the other files, then:  {join_command(['git', 'add', *others])}"))
    steps.append("Run the merged suite:           pytest")
    folder = Path(os.fsdecode(git.read("rev-parse", "--absolute-git-dir")).rstrip("\n"))
    finish = "git commit"
    for mark, operation in _OPERATIONS.items():
        if (folder / mark).exists():
            finish = f"git {operation} --continue"
            break
    return [*steps, f"Finish:                         {finish}"]

"""Says whether what is stored was produced by today's suite. Replay, resume, verbs and skips all ask here.

A suite's fingerprint has two halves. Its `SuiteSpec` is known before any call: the folder, the cases, the
prompts, and the target's settings and code. Its `RunFiles` are noted by a live run, and stored with it.

A stored answer stands while the target would be asked the same, and is made of the same files. A stored
verdict needs the same checks too. A skip has a commit to compare files with, so a baseline keeps only the
`Sources` that no commit shows: the target's settings, and the names of files that are first read in a call.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from digline._util.files import digest_file, find_project_root
from digline._util.git import find_ignored
from digline._util.globs import list_matches
from digline.gate.baseline import Baseline, BaselineLookup, Sources
from digline.gate.spec import SuiteSpec
from digline.run.suite import LoadedSuite
from digline.store.runs import StoredRun


class StoredRunCheck:
    """Holds a stored run against today's suite, which lies in `folder`."""

    def __init__(self, run: StoredRun, now: SuiteSpec, folder: Path, *, may_edit_checks: bool) -> None:
        self._run = run
        self._then = run.spec
        self._now = now
        self._folder = folder
        self._may_edit_checks = may_edit_checks

    def find_edit(self, case: str) -> str | None:
        """Names what has changed, if the stored answers to this case no longer stand."""
        now, then = self._now.config.cases[case], self._then.config.cases[case]
        if now.is_edit_of(then) or now.decimals != then.decimals:
            return "the case"
        return self.edit_of_target

    @cached_property
    def edit_of_target(self) -> str | None:
        then, now = self._then, self._now
        if then.config.with_defaults_of(now.config).artifact_versions != now.config.artifact_versions:
            return "a prompt"
        if then.fingerprint != now.fingerprint:
            return "the target's configuration"
        if then.config.with_defaults_of(now.config).samples != now.config.samples:
            return "`samples`"
        if now.config.describe_simulator_change(then.config):
            return "the simulator"
        if then.target_code not in (None, now.target_code):
            return "the target's code"
        edited = next(self._list_edited_files(), None)
        return edited and f"`{edited}`"

    def _list_edited_files(self) -> Iterator[str]:
        files = self._run.files
        if files is None:
            return  # An older digline stored it.
        read = [
            name for name, then in files.target.items() if then and then != digest_file(self._folder / name)
        ]
        declared = {*files.declared, *list_matches(self._folder, self._then.config.depends_on)}
        declared -= files.target.keys()
        if self._may_edit_checks:
            declared.difference_update(files.of_checks)
        unread = [name for name in declared if files.declared.get(name) != digest_file(self._folder / name)]
        if self._run.given_as:
            # It may come from another machine, which shares only the repository with this one.
            unread += [name for name in read if _is_in_project(self._folder, name)]
        else:
            yield from sorted(read)
        # What git ignores under `depends_on`, such as a server's log, changes by itself.
        yield from sorted(set(unread) - find_ignored(self._folder, unread))

    def explain_outdated_verdicts(self) -> str | None:
        """Says why the whole run's verdicts do not hold for today's suite, if they do not."""
        then, now = self._then, self._now
        if then.info.config_hash != now.info.config_hash:  # It covers `samples`.
            return f"its config_hash was {then.info.config_hash} and is now {now.info.config_hash}"
        cases = now.config.cases
        if then.config.cases != cases:
            return "its cases have changed"
        for case_id, case in cases.items():
            if edit := self.find_edit(case_id):
                return f"{edit} has changed"
            if case.has_other_files(then.config.cases[case_id]):
                return f"a file that case `{case_id}` names has changed"
            if now.config.has_other_code(then.config, case_id):
                return "the code of a check has changed"
        if then.config.with_defaults_of(now.config) != now.config:
            return "its rules have changed"
        return None


def _is_in_project(folder: Path, name: str) -> bool:
    return Path(os.path.normpath(folder.resolve() / name)).is_relative_to(find_project_root(folder))


def explain_other_sources(loaded: LoadedSuite, spec: SuiteSpec, lookup: BaselineLookup) -> str | None:
    """Says why a commit's files do not show that a suite is the one which its baseline vouches for."""
    baseline = lookup.baseline
    if baseline is None or baseline.sources is None:
        if loaded.module or loaded.suite.depends_on:
            return "no baseline records which files it reads. Promote the whole suite once"
    elif loaded.module and baseline.sources.target != spec.target_settings:
        return "its target's settings differ from the baseline's"
    if baseline is None:
        return None
    if not lookup.borrowed and baseline.config.target_config != spec.config.target_config:
        return "its target's settings differ from the baseline's"
    accepted = baseline.config.with_defaults_of(spec.config).artifact_versions
    for name, version in spec.config.artifact_versions.items():
        if version != accepted.get(name) and not os.path.lexists(loaded.path.parent / name):
            return f"its artifact `{name}`, which is not a file, differs from the baseline's"
    return None


def list_unrecorded(run: StoredRun, baseline: Baseline | None, folder: Path) -> list[str]:
    """Returns the files that a run read, whose next edit a skip would miss."""
    if not (run.files and baseline and baseline.sources):
        return []
    recorded = set(baseline.sources.files)
    names = [name for name in run.files.list_read_on_call() if recorded.isdisjoint(_list_from_top(name))]
    return sorted(set(names) - find_ignored(folder, names))


def merge_sources(old: Baseline | None, new: Baseline, run: StoredRun, folder: Path) -> Sources | None:
    """Returns what a baseline records once rows of this run are promoted.

    A name stays for as long as its file does, so the list does not depend on which cases were asked.
    """
    spec = run.spec
    if spec.target_settings is None:  # The suite is never skipped, or an older digline ran it.
        return old.sources if old and new.config.depends_on == old.config.depends_on else None
    kept = old.sources if old else None
    if old and not set(old.config.depends_on) <= set(new.config.depends_on):
        kept = None  # It left out what those globs covered.
    if run.files is None or (kept is None and run.missing_cases):
        return kept

    read = run.files.list_read_on_call()
    ignored = find_ignored(folder, {step for name in run.files.on_call for step in _list_from_top(name)})
    scratch = set(kept.scratch if kept else ())
    for name in ignored.intersection(run.files.on_call).difference(read):
        scratch.add(_generalize(name, ignored))
    names = set()
    for name in read:
        if name in ignored and _generalize(name, ignored) in scratch:
            continue
        # A folder that git ignores stands for its files, whose names may differ from run to run.
        names.add(next((step for step in _list_from_top(name) if step in ignored), name))
    if kept:
        gone = {name for name in kept.files if not (folder / name).exists()}
        names |= set(kept.files) - (gone - find_ignored(folder, gone))
    files = tuple(sorted(name for name in names if names.isdisjoint(_list_from_top(name)[:-1])))
    if kept and run.missing_cases:  # A part of the cases cannot vouch for other settings.
        return Sources(kept.target, files, tuple(sorted(scratch)))
    if not (files or spec.info.file.lower().endswith(".py") or spec.config.depends_on):
        return None  # Its few files say all that there is to say.
    return Sources(spec.target_settings, files, tuple(sorted(scratch)))


def _generalize(name: str, ignored: set[str]) -> str:
    """Returns `cache/*.txt` for any `.txt` file below a `cache` that git ignores."""
    top = next(step for step in _list_from_top(name) if step in ignored)
    return name if top == name else f"{top}/*{PurePosixPath(name).suffix}"


def _list_from_top(name: str) -> list[str]:
    """Returns `a`, `a/b` and `a/b/c` for `a/b/c`."""
    path = PurePosixPath(name)
    return [str(step) for step in (*reversed(path.parents), path) if step.name not in ("", "..")] or [name]

"""Finds the cases that were renamed between two versions of a suite.

A case whose id is gone, and one under a new id with the same content, are one case. An id that both versions
have is never part of a rename, so swapped ids are two edits. Where the content cannot tell which case is
which, there is no rename, and the removal is red as any other.

Cases that share their content are paired only if as many came as went. They ask the same, so any pairing
will do: if together they got worse, so did one of the pairs.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from digline._util.hidden_ids import make_opaque
from digline.core.digest import digest
from digline.gate.spec import CaseSpec, GateConfig

T = TypeVar("T")


def find_renames(old: GateConfig, new: GateConfig) -> dict[str, str]:
    """Returns the new id of each renamed case, by its old one."""
    gone = old.cases.keys() - new.cases.keys()
    added = new.cases.keys() - old.cases.keys()
    # A derived id that spells personal data or a secret has become a digest, whatever else has changed.
    renames = {former: make_opaque(former) for former in gone if make_opaque(former) in added}
    successors = _group_by_content(new, added.difference(renames.values()))
    for content, formers in _group_by_content(old, gone.difference(renames)).items():
        if len(formers) != len(successors.get(content, ())):
            continue
        for former, case_id in zip(formers, successors[content], strict=True):
            before, now = old.cases[former], new.cases[case_id]
            if not (now.is_edit_of(before) or now.has_other_files(before) or _is_only_an_id(now)):
                renames[former] = case_id
    return dict(sorted(renames.items()))


def _group_by_content(config: GateConfig, case_ids: Iterable[str]) -> dict[str, list[str]]:
    """Each group is sorted by what its digest leaves out, so that like is paired with like."""

    def rank(case_id: str) -> tuple[object, ...]:
        case = config.cases[case_id]
        checks = sorted(check.key for check in case.checks)
        return checks, case.without, bool(case.suspended), case.paths or "", case.decimals or "", case_id

    groups: dict[str, list[str]] = {}
    for case_id in sorted(case_ids, key=rank):
        groups.setdefault(config.cases[case_id].digest, []).append(case_id)
    return groups


def _is_only_an_id(case: CaseSpec) -> bool:
    """The target has nothing else to go by then, so another id is another question."""
    marks = {"label": case.label, "group": case.group, "canary": case.canary}
    return case.digest == digest([{name: mark for name, mark in marks.items() if mark}, None])


def rename_keys(by_case: Mapping[str, T], ids: Mapping[str, str]) -> dict[str, T]:
    return {ids.get(case, case): value for case, value in by_case.items()}


def describe_former(case_id: str, former: str) -> str:
    """An id that became a digest spelled what must not be shown."""
    return "from an id that is now hidden" if make_opaque(former) == case_id else f"from `{former}`"


def digest_cases(check_key: str, digests: Mapping[str, str]) -> str:
    """Returns what an aggregate's entry records of the cases that it counts, given their digests by id."""
    return digest([check_key, digests])

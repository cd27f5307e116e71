"""Under redaction, shows a digest in place of each derived id, which spells the start of a case's question.

Ids stay as they are in memory and in stored files, so a redacted run meets the same baseline. They are
replaced as text is printed, written to a report or made into a node id. The state is process-wide, as that of
secrets is, since all those places would otherwise have to know every suite.
"""

import hashlib
import json
import re
from collections.abc import Iterable

_DERIVED = re.compile(r"(.+-([0-9a-f]{10}|[0-9a-f]{4}))(?:-\d{1,3})?")
"""The start of a question, a digest, and perhaps the number of a repeat."""
_DIGEST = re.compile(r"(?<=-)(?:[0-9a-f]{10}|[0-9a-f]{4})(?![0-9a-f])")

_hidden: dict[str, dict[str, str]] | None = None
"""By the digest that ends an id: what to show for each spelling of it. None unless output is redacted."""


def set_hiding(is_on: bool) -> None:
    global _hidden
    _hidden = {} if is_on else None


def is_hiding() -> bool:
    return _hidden is not None


def make_opaque(case_id: str) -> str:
    """Returns what stands for a derived id. An id of another shape is returned as it is."""
    match = _DERIVED.fullmatch(case_id)
    if not match or match[1] == f"case-{match[2]}":
        return case_id
    opaque = hashlib.sha256(match[1].encode(errors="surrogatepass")).hexdigest()[:10]
    return f"case-{opaque}{case_id[match.end(1) :]}"


def note_derived(case_ids: Iterable[str]) -> None:
    """Hides those of these ids that have the shape of a derived one, if output is redacted."""
    if _hidden is None:
        return
    for match in filter(None, map(_DERIVED.fullmatch, case_ids)):
        spellings = dict.fromkeys([match[1], json.dumps(match[1])[1:-1]], make_opaque(match[1]))
        _hidden[match[2]] = _hidden.get(match[2], {}) | spellings


def hide_ids(text: str) -> str:
    if not _hidden:
        return text
    found: dict[str, str] = {}
    for digest in set(_DIGEST.findall(text)):
        found.update(_hidden.get(digest, {}))
    if not found:
        return text
    # Longest first, since one id may end in another.
    any_id = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
    return re.sub(rf"(?:{any_id})(?![0-9a-f])", lambda match: found[match[0]], text)

"""The check that an answer holds no personal data (PII). Verdicts give counts, never the data itself."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from digline.core.checks.built_in import BuiltInCheck, CannotJudge
from digline.core.checks.pii_patterns import ITALIAN_PII, PII_SETS, BuiltInPattern, PiiPattern, PiiSet
from digline.core.checks.text import normalize
from digline.core.errors import Problem, refuse_any
from digline.core.fields import Share, Text, Threshold, conform
from digline.core.values import TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import listed

_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
_UNSCANNED = "[withheld: this text could not be scanned for personal data]"


@dataclass(frozen=True, slots=True)
class PiiAbsent(BuiltInCheck):
    """The text holds no personal data of the chosen kinds."""

    TYPE = "pii_absent"
    BINARY = True
    accepts = TEXT_ONLY

    patterns: Sequence[PiiPattern] | None = None
    """After construction: every pattern in use, those of `sets` included."""
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    sets: Sequence[PiiSet] | None = None
    """Built-in sets by name. With neither these nor `patterns`, the Italian set is used."""

    def __post_init__(self) -> None:
        conform(self)
        chosen = [*(self.patterns or ()), *(each for name in self.sets or () for each in PII_SETS[name])]
        # The sets overlap. Duplicates are found by `==`, because a `verify` may not be hashable.
        distinct = tuple(each for index, each in enumerate(chosen) if each not in chosen[:index])
        default = self.patterns is None and self.sets is None
        object.__setattr__(self, "patterns", ITALIAN_PII if default else distinct)
        refuse_any(self._find_problems(), "PiiAbsent")

    def _find_problems(self) -> Iterator[Problem]:
        if not self.patterns:
            key = "patterns" if self.sets is None else "sets"
            yield Problem(f"`{key}` is empty, so every text would pass. Fill it, or leave it out.", key)
        names = Counter(["total", *(each.name for each in self.patterns or ())])
        if taken := [name for name, count in names.items() if count > 1]:
            message = f"counts are kept by name, and {listed(taken)} is taken. Rename that pattern."
            yield Problem(message, "patterns")

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Only the name of a built-in pattern is hashed, so that improving it invalidates no baseline.
        patterns = self.patterns or ()
        return {"patterns": {p.name: None if isinstance(p, BuiltInPattern) else p for p in patterns}}

    def mask(self, text: str) -> str:
        """Returns the text with each match replaced by its pattern's name, as in `[email]`."""
        composed = normalize(text)
        try:
            matches = self._find_matches(composed)
        except CannotJudge:
            return _UNSCANNED
        pieces, position = [], 0
        for start, end, kind in matches:
            pieces += [composed[position:start], f"[{kind}]"]
            position = end
        return "".join([*pieces, composed[position:]]) if matches else text

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        # A leak in an early turn has reached the user all the same.
        turns = [each.content for each in inputs.conversation if each.role == "assistant"] or [inputs.output]
        found = Counter(kind for turn in turns for _, _, kind in self._find_matches(normalize(turn)))
        counts = {f"pii_{each.name}": found[each.name] for each in self.patterns or ()}
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in found.items())
        reason = f"the output holds personal data: {kinds}" if found else "no personal data was found"
        return self._binary(not found, reason, {**counts, "pii_total": found.total()})

    def _find_matches(self, text: str) -> list[tuple[int, int, str]]:
        """Returns the start, end and pattern name of each match, in order.

        Overlapping matches are merged, under the name of the one that starts first and then runs longest.
        """
        every = [
            (*span, each.name)
            for variant in dict.fromkeys([text, _normalize_separators(text)])
            for each in self.patterns or ()
            for span in _find_spans(each, variant)
        ]
        merged: list[tuple[int, int, str]] = []
        for start, end, kind in sorted(every, key=lambda match: (match[0], -match[1])):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
            else:
                merged.append((start, end, kind))
        return merged


def _normalize_separators(text: str) -> str:
    """Turns escapes such as JSON's `\\n` into line breaks, and every Unicode dash into a hyphen.

    The length is unchanged, so a match's offsets also hold in the original text.
    """
    return re.sub(r"\\[nrt]", "\n\n", text).translate(_DASHES)


def _find_spans(pattern: PiiPattern, text: str) -> list[tuple[int, int]]:
    try:
        return list(pattern.spans(text))
    except CannotJudge:
        raise
    except Exception as error:
        # The exception's own message would probably quote the match.
        raise CannotJudge(f"the `verify` of `{pattern.name}` raised {type(error).__name__}") from None

"""Gives a `Pairwise` check the two answers of a case, as texts that have been treated alike.

The baseline keeps an answer only as reports show it: as masked text. So today's goes the same way before it
is compared. The judge's background is likewise only what holds for both: what the target retrieved or was
told today would favour today's answer.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from digline.core.base import CannotJudge
from digline.core.checks.expected import is_structure
from digline.core.digest import digest
from digline.core.judges import format_variables
from digline.core.values import EvaluatorInputs, output_kind
from digline.core.wording import join_names
from digline.engine.evidence import MOST_CHARACTERS, Masker, format_answer, is_cut, is_withheld
from digline.gate.pairwise import ApprovedAnswers
from digline.gate.spec import CheckSpec
from digline.run.case import Case
from digline.run.results import Answer, Pairing
from digline.run.secrets import scrub

_TOO_LONG = f"is cut at {MOST_CHARACTERS:,} characters, so a difference after that would go unseen"


@dataclass(frozen=True, slots=True)
class AnswerPairer:
    approved: ApprovedAnswers
    masker: Masker
    parses_json: bool
    input_is_rendered: bool
    """The target's input is the case's variables in a template, which is itself under test."""

    def build_inputs(self, case: Case, check: CheckSpec, answer: Answer) -> EvaluatorInputs:
        """With no approved answer, today's is paired with itself, at no call. Raises `CannotJudge`."""
        output = answer.output
        if not (output_kind(output) or (self.parses_json and is_structure(output))):
            return EvaluatorInputs(output)  # For the check to refuse.
        today = format_answer(answer, self.masker)
        if is_withheld(today):
            raise CannotJudge(f"the answer cannot be kept as text, and so cannot be compared: {today}")
        if is_cut(today):
            raise CannotJudge(f"the answer {_TOO_LONG}. Have the target return less, or use another check.")
        if (approved := self.approved.find(case.id)) is None:
            return EvaluatorInputs(today, approved=today)
        if is_cut(approved):
            raise CannotJudge(f"the approved answer {_TOO_LONG}. Promote the row to approve today's answer.")
        if gone := [
            name for name in self.approved.find_masks(case.id, check) if name not in self.masker.patterns
        ]:
            raise CannotJudge(
                f"the approved answer was masked for {join_names(gone)}, and today's is not, which could "
                "tilt the verdict. Restore the pattern, or promote the row to approve today's answer."
            )
        if approved != today:
            is_json = not (isinstance(output, str) or answer.conversation)
            approved = self.masker.mask_again(approved, is_json=is_json)
        inputs = EvaluatorInputs(today, context=case.context, approved=approved)
        if answer.conversation:  # Each text is a whole transcript.
            return inputs
        use_variables = self.input_is_rendered and case.vars
        return replace(inputs, input=format_variables(case.vars, scrub) if use_variables else answer.input)

    def make_pairing(self, case: Case, judged: Sequence[Answer]) -> Pairing:
        """The answer to approve is the most frequent, or else the first. No verdict has a say in that."""
        texts = [format_answer(answer, self.masker) for answer in judged]
        ((text, _),), approved = Counter(texts).most_common(1), self.approved.find(case.id)
        return Pairing(
            None if approved is None else digest(approved),
            digest(text),
            judged[texts.index(text)].sample,
            self.masker.find_patterns(text),
        )

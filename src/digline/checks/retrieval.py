"""Checks on ids: those that a model chose, and those that a retriever found.

An id is the user's data, so reasons and metadata hold only counts. `find_missing` names the ids for the
reports that may show them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from digline.checks.structure import parse_strict_json
from digline.checks.text import normalize
from digline.core.base import BuiltInCheck, CannotJudge, metadata_of
from digline.core.fields import PositiveCount, Share, Text, Threshold
from digline.core.values import ALL_KINDS, TEXT_OR_STRUCTURED, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import pluralize

MissingKind = Literal["relevant", "required", "offered"]


@dataclass(frozen=True, slots=True)
class MissingIds:
    """Relevant ids that were not retrieved, required ones not chosen, or chosen ones not offered."""

    kind: MissingKind
    ids: tuple[str, ...]
    """Of the sample that is shown."""
    by_sample: tuple[tuple[str, ...], ...] = ()
    """Of every sample, if there are several."""
    k: int | None = None
    one_turn: bool = False
    """The check read one turn's passages, and reports list those of every turn."""


@dataclass(frozen=True, slots=True)
class Selection(BuiltInCheck):
    """Every chosen id was offered (`within`), or every required id was chosen (`includes`)."""

    TYPE = "selection"
    BINARY = True
    accepts = TEXT_OR_STRUCTURED

    rule: Literal["within", "includes"]
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    selected_key: Text = "selected"
    offered_key: Text = "offered"
    required_key: Text = "required"

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        chosen = self._read_chosen(inputs)
        missing = len(self._compare(chosen, inputs).ids)
        if self.rule == "within":
            reason = f"chose {pluralize(len(chosen), 'id')}, {missing:,} of them not on offer"
        else:
            reason = f"left out {missing:,} of {pluralize(len(self._read_required(inputs)), 'required id')}"
        return self._binary(not missing, reason, {"chosen": len(chosen), "missing": missing})

    def find_missing(self, inputs: EvaluatorInputs) -> MissingIds:
        return self._compare(self._read_chosen(inputs), inputs)

    def _compare(self, chosen: set[str], inputs: EvaluatorInputs) -> MissingIds:
        if self.rule == "within":
            return MissingIds("offered", tuple(sorted(chosen - _read_case_ids(inputs, self.offered_key))))
        return MissingIds("required", tuple(sorted(self._read_required(inputs) - chosen)))

    def _read_chosen(self, inputs: EvaluatorInputs) -> set[str]:
        output = parse_strict_json(inputs.output) if isinstance(inputs.output, str) else inputs.output
        if not isinstance(output, Mapping):
            raise CannotJudge(f"the output must be an object that lists the ids under `{self.selected_key}`")
        return _read_ids(output, self.selected_key, "the output")

    def _read_required(self, inputs: EvaluatorInputs) -> set[str]:
        required = _read_case_ids(inputs, self.required_key)
        if not required and _read_case_ids(inputs, self.offered_key):
            raise CannotJudge(
                f"ids are on offer but `{self.required_key}` is empty, so choosing nothing would pass. "
                "Require at least one."
            )
        return required


@dataclass(frozen=True, slots=True)
class Retrieval(BuiltInCheck):
    """How well the first `k` retrieved ids cover the case's relevant ids."""

    TYPE = "retrieval"
    READS_ANSWER = False
    accepts = ALL_KINDS

    metric: Literal["recall", "precision", "mrr", "ndcg"] = "recall"
    k: PositiveCount | None = None
    """Left out, everything that was retrieved counts."""
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    relevant_key: Text = "relevant"

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        retrieved = _read_retrieved_ids(inputs)[: self.k]
        relevant = _read_case_ids(inputs, self.relevant_key)
        if not relevant:
            raise CannotJudge(
                f"`{self.relevant_key}` is empty, so there is nothing to find. "
                "List the relevant ids, or name this check in the case's `without`."
            )
        # A second passage of one document takes up a rank and earns nothing.
        ranks = sorted(retrieved.index(document) + 1 for document in relevant.intersection(retrieved))
        counts = {"retrieved": len(retrieved), "relevant": len(relevant), "found": len(ranks)}
        share = f"{len(ranks):,} of {pluralize(len(relevant), 'relevant id')}"
        reason = f"found {share} in {len(retrieved):,} retrieved"
        if not ranks:
            return self._graded(0.0, reason, counts)
        score = self._compute_metric(ranks, len(retrieved), len(relevant))
        return self._graded(score, f"{reason}, the first at rank {ranks[0]:,}", counts)

    def find_missing(self, inputs: EvaluatorInputs) -> MissingIds:
        missing = _read_case_ids(inputs, self.relevant_key).difference(_read_retrieved_ids(inputs)[: self.k])
        return MissingIds("relevant", tuple(sorted(missing)), k=self.k)

    def _compute_metric(self, ranks: Sequence[int], retrieved: int, relevant: int) -> float:
        """Computes the metric from `ranks`: where each relevant id was first found, ascending from 1."""
        if self.metric == "recall":
            return len(ranks) / relevant
        if self.metric == "precision":
            return len(ranks) / (self.k or retrieved)
        if self.metric == "mrr":
            return 1 / ranks[0]
        ideal_ranks = range(1, min(relevant, self.k or relevant) + 1)
        return _sum_discounted_gain(ranks) / _sum_discounted_gain(ideal_ranks)


def _read_ids(source: Mapping[str, Any], key: str, owner: str) -> set[str]:
    """Returns the ids listed under `key`. `owner` names the source in error messages."""
    if key not in source:
        raise CannotJudge(f"{owner} has no `{key}`. Give a list of ids; a missing list is not an empty one.")
    ids = source[key]
    if isinstance(ids, list | tuple | set | frozenset) and all(isinstance(item, str) for item in ids):
        return set(map(normalize, ids))
    message = f"`{key}` in {owner} must be a list of ids, each of them text"
    if isinstance(ids, str) and ids.startswith("["):
        message += ". In a CSV file, write it in a `metadata` column, as a JSON object"
    raise CannotJudge(message)


def _read_case_ids(inputs: EvaluatorInputs, key: str) -> set[str]:
    return _read_ids(metadata_of(inputs, "case"), key, "the case's metadata")


def _read_retrieved_ids(inputs: EvaluatorInputs) -> list[str]:
    """Returns the id of each passage that the target retrieved, in rank order."""
    passages = metadata_of(inputs, "response").get("context")
    how = (
        'Return `Response(context=[{"id": ..., "text": ...}])`, or point `context_path` at such a list. '
        "Under `trace`, a retrieval span must give its documents' ids."
    )
    if not isinstance(passages, list | tuple):
        raise CannotJudge(f"the target did not report what it retrieved. {how}")
    ids = []
    for passage in passages:
        if not (isinstance(passage, Mapping) and isinstance(passage.get("id"), str)):
            raise CannotJudge(f"a retrieved passage has no `id`. {how}")
        ids.append(normalize(passage["id"]))
    return ids


def _sum_discounted_gain(ranks: Sequence[int]) -> float:
    """Returns the discounted cumulative gain (DCG) of relevant results at these ranks."""
    return sum(1 / math.log2(rank + 1) for rank in ranks)

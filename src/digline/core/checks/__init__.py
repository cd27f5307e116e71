"""The built-in checks, one topic a file. A new one is listed here, and nowhere in the loader."""

from collections.abc import Mapping
from types import MappingProxyType

from digline.core.aggregates import F1, Accuracy, Aggregate, Mean, Precision, Recall
from digline.core.base import BuiltInCheck
from digline.core.checks.budgets import CostBudget, LatencyBudget
from digline.core.checks.expected import Equals, Levenshtein
from digline.core.checks.field_match import Fields
from digline.core.checks.ids import Retrieval, Selection
from digline.core.checks.judged import Faithfulness, LlmRubric, Pairwise, Repeated
from digline.core.checks.number import Number
from digline.core.checks.pii import PiiAbsent
from digline.core.checks.similarity import Similarity
from digline.core.checks.structure import IsJson, JsonSchema
from digline.core.checks.text import Affix, Contains, Length, NotContains, Regex
from digline.core.checks.tools import MaxToolCalls, ToolCalledWith, ToolsCalled, ToolsNotCalled
from digline.core.checks.words import ContainsExpected
from digline.core.classification import Classification

_CLASSES: tuple[type[BuiltInCheck | Aggregate], ...] = (
    Equals, Contains, NotContains, Affix, Regex, IsJson, JsonSchema, Length, Levenshtein,
    Number, ContainsExpected, Similarity,
    LlmRubric, Faithfulness, Pairwise, PiiAbsent, Selection, Retrieval, Fields,
    ToolsCalled, ToolsNotCalled, ToolCalledWith, MaxToolCalls,
    CostBudget, LatencyBudget, Repeated,
    Precision, Recall, Accuracy, F1, Mean, Classification,
)  # fmt: skip


CHECK_TYPES: Mapping[str, type] = MappingProxyType({cls.TYPE: cls for cls in _CLASSES})
"""Every check and aggregate that a data file can name, by its `type`."""

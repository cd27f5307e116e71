"""Values, checks and aggregates."""

from digline.core.aggregates import F1, Accuracy, CaseOutcome, Mean, Precision, Recall
from digline.core.base import AssertionBase
from digline.core.calls import CallError
from digline.core.checks.budgets import CostBudget, LatencyBudget
from digline.core.checks.custom import FromAutoevals, check
from digline.core.checks.expected import Equals, Levenshtein
from digline.core.checks.field_match import Fields
from digline.core.checks.ids import Retrieval, Selection
from digline.core.checks.judged import Faithfulness, LlmRubric, Pairwise, Repeated
from digline.core.checks.number import Number
from digline.core.checks.pii import (
    EMAIL_PII,
    IBAN_PII,
    INTERNATIONAL_PHONE_PII,
    ITALIAN_PII,
    PAYMENT_CARD_PII,
    US_SSN_PII,
    PiiAbsent,
    PiiPattern,
)
from digline.core.checks.similarity import Embedder, Embeddings, Similarity
from digline.core.checks.structure import IsJson, JsonSchema
from digline.core.checks.text import Affix, Contains, Length, NotContains, Regex
from digline.core.checks.tools import MaxToolCalls, ToolCalledWith, ToolsCalled, ToolsNotCalled
from digline.core.checks.words import ContainsExpected
from digline.core.classification import Classification
from digline.core.errors import Refusal
from digline.core.judges import ClaimJudge, ClaimReply, Judge, JudgeReply, PairJudge, PairReply
from digline.core.values import (
    ALL_KINDS,
    CONVERSATION_ONLY,
    STRUCTURED_ONLY,
    TEXT_ONLY,
    TEXT_OR_CONVERSATION,
    TEXT_OR_STRUCTURED,
    CheckKind,
    Disclosure,
    EvaluatorInputs,
    Message,
    OutputKind,
    Usage,
)
from digline.core.verdict import Score, Verdict

__all__ = [
    "ALL_KINDS",
    "CONVERSATION_ONLY",
    "EMAIL_PII",
    "F1",
    "IBAN_PII",
    "INTERNATIONAL_PHONE_PII",
    "ITALIAN_PII",
    "PAYMENT_CARD_PII",
    "STRUCTURED_ONLY",
    "TEXT_ONLY",
    "TEXT_OR_CONVERSATION",
    "TEXT_OR_STRUCTURED",
    "US_SSN_PII",
    "Accuracy",
    "Affix",
    "AssertionBase",
    "CallError",
    "CaseOutcome",
    "CheckKind",
    "ClaimJudge",
    "ClaimReply",
    "Classification",
    "Contains",
    "ContainsExpected",
    "CostBudget",
    "Disclosure",
    "Embedder",
    "Embeddings",
    "Equals",
    "EvaluatorInputs",
    "Faithfulness",
    "Fields",
    "FromAutoevals",
    "IsJson",
    "JsonSchema",
    "Judge",
    "JudgeReply",
    "LatencyBudget",
    "Length",
    "Levenshtein",
    "LlmRubric",
    "MaxToolCalls",
    "Mean",
    "Message",
    "NotContains",
    "Number",
    "OutputKind",
    "PairJudge",
    "PairReply",
    "Pairwise",
    "PiiAbsent",
    "PiiPattern",
    "Precision",
    "Recall",
    "Refusal",
    "Regex",
    "Repeated",
    "Retrieval",
    "Score",
    "Selection",
    "Similarity",
    "ToolCalledWith",
    "ToolsCalled",
    "ToolsNotCalled",
    "Usage",
    "Verdict",
    "check",
]

"""Ready-made targets, and the parts that a provider is built from."""

from digline.calls.errors import TransientError
from digline.core.calls import CallError
from digline.run.usage import ModelPrice, Pricing
from digline.targets.http import HttpTarget
from digline.targets.model import Completion, ModelRequest
from digline.targets.provider_judge import ProviderClaimJudge, ProviderJudge
from digline.targets.provider_target import ProviderTarget
from digline.targets.templates import PromptTemplate

__all__ = [
    "CallError",
    "Completion",
    "HttpTarget",
    "ModelPrice",
    "ModelRequest",
    "Pricing",
    "PromptTemplate",
    "ProviderClaimJudge",
    "ProviderJudge",
    "ProviderTarget",
    "TransientError",
]

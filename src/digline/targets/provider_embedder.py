"""The base of embedders that call a provider's model, with the retries and prices of any model call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from digline.core.judges import Embeddings
from digline.core.values import Message
from digline.run.target import Scalar
from digline.targets.model_caller import Completion, ModelCaller, ModelRequest


@dataclass(frozen=True, slots=True, kw_only=True)
class EmbeddingCompletion(Completion):
    """What an embedder's `complete` returns: no text, and a vector for each message of the request."""

    text: str = ""
    vectors: Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProviderEmbedder(ModelCaller):
    """Turns texts into vectors. A provider's subclass implements `complete`."""

    # Nothing is generated, so these are no parameters.
    max_tokens: None = field(default=None, init=False)
    temperature: None = field(default=None, init=False)
    top_p: None = field(default=None, init=False)

    @property
    def config(self) -> Mapping[str, Scalar]:
        """The settings, other than provider and model, that affect its vectors."""
        return self._summarize_settings()

    def _ask_once(self, texts: Sequence[str], /) -> Embeddings:
        call = self._call_model(ModelRequest([Message("user", text) for text in texts]))
        assert isinstance(call.completion, EmbeddingCompletion)
        return Embeddings(call.completion.vectors, cost_usd=call.cost_usd, usage=call.completion.usage)

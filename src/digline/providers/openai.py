"""OpenAI's models, and the many servers that speak its Chat Completions or Responses API."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from digline.core.errors import Problem
from digline.core.fields import PositiveCount, Text
from digline.core.files import IMAGE_TYPES, PDF, File
from digline.providers.registry import Provider
from digline.providers.sdk import ApiKeyCaller, drop_unset, escape_surrogates, format_messages
from digline.run.usage import Pricing, read_chat_usage
from digline.targets import Completion, ModelRequest, ProviderClaimJudge, ProviderJudge, ProviderTarget
from digline.targets.model import EmbeddingCompletion, ProviderEmbedder
from digline.targets.openai_replies import read_chat_completion, read_responses_completion

__all__ = ["OPENAI_PRICING", "OpenAIClaimJudge", "OpenAIEmbedder", "OpenAIJudge", "OpenAITarget"]

OPENAI_PRICING = Pricing(listed_as="openai")
OPENAI_FILE_LIMITS = {**dict.fromkeys(IMAGE_TYPES, 20), PDF: 50}
PdfPart = Literal["file", "document_url", "image_url"]
"""The type of the part that carries a PDF in Chat Completions, on which compatible servers differ."""

_CHAT_ONLY = ("seed", "stop", "legacy_max_tokens")
_PDF_NAME = "document.pdf"  # A name is required, and the file's own may give the answer away.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OpenAIService(ApiKeyCaller):
    """How OpenAI, or a compatible server, is reached and priced."""

    PROVIDER = "openai"
    PRICING = OPENAI_PRICING
    BASE_URL_VARIABLES = ("OPENAI_BASE_URL",)
    CLIENT_CLASS = "OpenAI"
    KEY_VARIABLES: ClassVar = {"OPENAI_API_KEY": "api_key"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OpenAI(_OpenAIService):
    """The settings and the requests that OpenAI's target and judges share."""

    FILE_LIMITS: ClassVar[Mapping[str, float]] = OPENAI_FILE_LIMITS
    PDF_PART: ClassVar[PdfPart] = "file"

    api: Literal["chat", "responses"] = "chat"
    seed: int | None = None
    reasoning_effort: Text | None = None
    json_mode: bool = False
    legacy_max_tokens: bool = False
    """Send the cap as `max_tokens`, for a compatible server that ignores `max_completion_tokens`."""

    @property
    def _resource(self) -> str:
        return "chat.completions" if self.api == "chat" else "responses"

    def _find_problems(self) -> Iterator[Problem]:
        yield from super()._find_problems()
        settings = self._collect_settings()
        for key in _CHAT_ONLY:
            if self.api == "responses" and key in settings:
                yield Problem(f'the Responses API has no `{key}`. Remove it, or use `api = "chat"`.', key)
        for key in ("response_schema", "enforce_schema"):
            if self.json_mode and key in settings:
                yield Problem(f"`json_mode` and `{key}` both set the reply's format. Keep one.", "json_mode")

    def complete(self, request: ModelRequest) -> Completion:
        shared = drop_unset(
            model=self.model,
            temperature=self.temperature,
            top_p=self.top_p,
            tool_choice=request.tool_choice,
            extra_body=self.extra_body,
        )
        if self.api == "chat":
            return self._create(shared | self._build_chat_arguments(request), read_chat_completion)
        return self._create(shared | self._build_responses_arguments(request), read_responses_completion)

    def _build_chat_arguments(self, request: ModelRequest) -> dict[str, Any]:
        messages = format_messages(request, self._format_chat_part)
        if request.system:
            messages.insert(0, {"role": "system", "content": escape_surrogates(request.system)})
        cap_key = "max_tokens" if self.legacy_max_tokens else "max_completion_tokens"
        return drop_unset(
            messages=messages,
            seed=self.seed,
            stop=list(request.stop),
            reasoning_effort=self.reasoning_effort,
            # An account may store by default. A compatible server may reject the field.
            store=False if self._calls_openai() else None,
            tools=[{"type": "function", "function": tool} for tool in request.tools],
            response_format=self._choose_format(request.response_schema),
            **{cap_key: request.max_tokens},
        )

    def _format_chat_part(self, part: str | File) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": escape_surrogates(part)}
        kind = self.PDF_PART if part.media_type == PDF else "image_url"
        if kind == "file":
            return {"type": kind, kind: {"filename": _PDF_NAME, "file_data": part.data_url}}
        if kind == "document_url":
            return {"type": kind, kind: part.data_url}
        return {"type": kind, kind: {"url": part.data_url}}

    def _calls_openai(self) -> bool:
        """Whether the client points at OpenAI's own host, or at one of its regional ones."""
        host = urlsplit(str(getattr(self.connect(), "base_url", ""))).hostname
        return f".{host}".endswith(".api.openai.com")

    def _build_responses_arguments(self, request: ModelRequest) -> dict[str, Any]:
        return drop_unset(
            input=format_messages(request, _format_responses_part),
            instructions=escape_surrogates(request.system),
            max_output_tokens=request.max_tokens,
            reasoning=drop_unset(effort=self.reasoning_effort),
            # By default this API would make tools strict, and would keep cases and answers for a month.
            tools=[{"type": "function", **tool, "strict": False} for tool in request.tools],
            store=False,
            text=drop_unset(format=self._choose_format(request.response_schema)),
        )

    def _choose_format(self, schema: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """Returns the reply's format, as this API wants it."""
        if not schema:
            return {"type": "json_object"} if self.json_mode else None
        named_schema = {"name": "reply", "strict": True, "schema": schema}
        if self.api == "chat":
            return {"type": "json_schema", "json_schema": named_schema}
        return {"type": "json_schema", **named_schema}


def _format_responses_part(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": escape_surrogates(part)}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": _PDF_NAME, "file_data": part.data_url}
    return {"type": "input_image", "image_url": part.data_url, "detail": "auto"}


@dataclass(frozen=True, eq=False, repr=False)
class OpenAITarget(_OpenAI, ProviderTarget):
    """A prompt file sent to Chat Completions, or with `api="responses"` to Responses."""


@dataclass(frozen=True, eq=False, repr=False)
class OpenAIJudge(_OpenAI, ProviderJudge):
    """Scores an answer against a rubric."""


@dataclass(frozen=True, eq=False, repr=False)
class OpenAIClaimJudge(_OpenAI, ProviderClaimJudge):
    """Counts an answer's claims, and those that the context supports."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OpenAIEmbedder(ProviderEmbedder, _OpenAIService):
    """Turns texts into vectors through the Embeddings API, for `Similarity`."""

    dimensions: PositiveCount | None = None

    _resource = "embeddings"

    def complete(self, request: ModelRequest) -> Completion:
        arguments = drop_unset(
            model=self.model,
            input=[escape_surrogates(message.content) for message in request.messages],
            encoding_format="float",  # The SDK would ask for Base64, which not every server has.
            dimensions=self.dimensions,
            extra_body=self.extra_body,
        )
        return self._create(arguments, _read_embeddings)


def _read_embeddings(data: Mapping[str, Any]) -> Completion:
    items = sorted(data["data"], key=lambda item: item.get("index") or 0)
    usage = read_chat_usage({**(data.get("usage") or {}), "completion_tokens": 0})
    # Gemini leaves out an index of 0, and some servers leave out all.
    indexes = [item.get("index") or 0 for item in items]
    fault = None
    if any(item.get("index") is not None for item in items) and indexes != list(range(len(items))):
        fault = "it does not give each `index` once, so its vectors cannot be matched to the texts"
    return EmbeddingCompletion(vectors=[item["embedding"] for item in items], usage=usage, fault=fault)


PROVIDER = Provider(
    "openai", OpenAITarget, OpenAIJudge, OpenAIClaimJudge, OPENAI_PRICING, embedder=OpenAIEmbedder
)

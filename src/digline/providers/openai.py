"""OpenAI's models, and the many servers that speak its protocols."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from digline.core.errors import Problem
from digline.core.fields import Text
from digline.providers.keyed import KeyedModel
from digline.providers.openai_replies import from_chat, from_responses
from digline.providers.registry import Provider
from digline.providers.wire import chat, given, sendable
from digline.targets.completion import Completion, ModelRequest
from digline.targets.judge import ProviderClaimJudge, ProviderJudge
from digline.targets.pricing import Pricing
from digline.targets.provider import ProviderTarget

__all__ = ["OPENAI_PRICING", "OpenAIClaimJudge", "OpenAIJudge", "OpenAITarget"]

OPENAI_PRICING = Pricing(listed_as="openai")

_CHAT_ONLY = ("seed", "stop", "legacy_max_tokens")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OpenAI(KeyedModel):
    PROVIDER = "openai"
    PRICING = OPENAI_PRICING
    BASE_URL_VARIABLES = ("OPENAI_BASE_URL",)
    CLIENT_CLASS = "OpenAI"
    KEY_VARIABLES: ClassVar = {"OPENAI_API_KEY": "api_key"}

    api: Literal["chat", "responses"] = "chat"
    seed: int | None = None
    reasoning_effort: Text | None = None
    json_mode: bool = False
    legacy_max_tokens: bool = False
    """Send the cap as `max_tokens`, for a compatible server that ignores `max_completion_tokens`."""

    @property
    def _resource(self) -> str:
        return "chat.completions" if self.api == "chat" else "responses"

    def _problems(self) -> Iterator[Problem]:
        yield from super()._problems()
        settings = self._settings()
        for key in _CHAT_ONLY:
            if self.api == "responses" and key in settings:
                yield Problem(f'the Responses API has no `{key}`. Remove it, or use `api = "chat"`.', key)
        for key in ("response_schema", "enforce_schema"):
            if self.json_mode and key in settings:
                yield Problem(f"`json_mode` and `{key}` both set the reply's format. Keep one.", "json_mode")

    def complete(self, request: ModelRequest) -> Completion:
        shared = given(
            model=self.model,
            temperature=self.temperature,
            top_p=self.top_p,
            tool_choice=request.tool_choice,
            extra_body=self.extra_body,
        )
        if self.api == "chat":
            return self._create(shared | self._chat_arguments(request), from_chat)
        return self._create(shared | self._responses_arguments(request), from_responses)

    def _chat_arguments(self, request: ModelRequest) -> dict[str, Any]:
        system = [{"role": "system", "content": sendable(request.system)}] if request.system else []
        schema = request.response_schema
        return given(
            messages=system + chat(request.messages),
            seed=self.seed,
            stop=list(request.stop),
            reasoning_effort=self.reasoning_effort,
            tools=[{"type": "function", "function": tool} for tool in request.tools],
            response_format={"type": "json_schema", "json_schema": _strict(schema)}
            if schema
            else self._mode(),
            **{"max_tokens" if self.legacy_max_tokens else "max_completion_tokens": request.max_tokens},
        )

    def _responses_arguments(self, request: ModelRequest) -> dict[str, Any]:
        schema = request.response_schema
        return given(
            input=chat(request.messages),
            instructions=sendable(request.system),
            max_output_tokens=request.max_tokens,
            reasoning=given(effort=self.reasoning_effort),
            # Left unsaid, this API would make tools strict, and would keep cases and answers for a month.
            tools=[{"type": "function", **tool, "strict": False} for tool in request.tools],
            store=False,
            text=given(format={"type": "json_schema", **_strict(schema)} if schema else self._mode()),
        )

    def _mode(self) -> dict[str, str] | None:
        return {"type": "json_object"} if self.json_mode else None


def _strict(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": "reply", "strict": True, "schema": schema}


@dataclass(frozen=True, eq=False, repr=False)
class OpenAITarget(_OpenAI, ProviderTarget):
    """A prompt file sent to Chat Completions, or with `api="responses"` to Responses."""


@dataclass(frozen=True, eq=False, repr=False)
class OpenAIJudge(_OpenAI, ProviderJudge):
    """Scores an answer against a rubric."""


@dataclass(frozen=True, eq=False, repr=False)
class OpenAIClaimJudge(_OpenAI, ProviderClaimJudge):
    """Counts an answer's claims, and those that the context supports."""


PROVIDER = Provider("openai", OpenAITarget, OpenAIJudge, OpenAIClaimJudge, OPENAI_PRICING)

"""Claude, through Anthropic's Messages API or a server that speaks it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from digline.core.errors import Problem
from digline.core.fields import PositiveCount, Text
from digline.core.files import IMAGE_TYPES, PDF, File
from digline.core.values import Message
from digline.providers.registry import Provider
from digline.providers.sdk import ApiKeyCaller, drop_unset, escape_surrogates, format_messages
from digline.run.usage import Pricing
from digline.targets import Completion, ModelRequest, ProviderClaimJudge, ProviderJudge, ProviderTarget
from digline.targets.anthropic_replies import read_message
from digline.targets.model import fill_in_blanks

__all__ = ["ANTHROPIC_PRICING", "AnthropicClaimJudge", "AnthropicJudge", "AnthropicTarget"]

ANTHROPIC_PRICING = Pricing(listed_as="anthropic")

_TOOL_CHOICES: dict[str | None, Any] = {"auto": {"type": "auto"}, "required": {"type": "any"}}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Anthropic(ApiKeyCaller):
    """The settings and the request that Anthropic's target and judges share."""

    PROVIDER = "anthropic"
    PRICING = ANTHROPIC_PRICING
    BASE_URL_VARIABLES = ("ANTHROPIC_BASE_URL",)
    CLIENT_CLASS = "Anthropic"
    _resource = "messages"
    KEY_VARIABLES: ClassVar = {"ANTHROPIC_API_KEY": "api_key", "ANTHROPIC_AUTH_TOKEN": "auth_token"}
    # The API counts Base64: 10 MB for an image, and 32 MB for a request.
    FILE_LIMITS: ClassVar = {**dict.fromkeys(IMAGE_TYPES, 7.5), PDF: 24}

    top_k: PositiveCount | None = None

    def complete(self, request: ModelRequest) -> Completion:
        # These go in `extra_body`: new SDKs have no keywords for sampling, and old ones no `output_config`.
        sampling = drop_unset(temperature=self.temperature, top_p=self.top_p, top_k=self.top_k)
        extra = {**sampling, **self.extra_body}
        output_config = {**extra.pop("output_config", {})}
        if request.response_schema:
            output_config["format"] = {"type": "json_schema", "schema": request.response_schema}
        arguments = drop_unset(
            model=self.model,
            max_tokens=request.max_tokens,
            messages=format_messages(
                replace(request, messages=fill_in_blanks(request.messages)), _format_part
            ),
            system=escape_surrogates(request.system),
            stop_sequences=list(request.stop),
            tools=[_format_tool(tool) for tool in request.tools],
            extra_body=extra | drop_unset(output_config=output_config),
            tool_choice=_TOOL_CHOICES.get(request.tool_choice),
        )
        if hasattr(self.client, "with_streaming_response"):
            # Unless the call itself has a timeout, the SDK refuses a large `max_tokens` without streaming.
            arguments |= drop_unset(timeout=self.client.timeout)
        return self._create(arguments, read_message)


def _format_part(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": escape_surrogates(part)}
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


def _format_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    labels = drop_unset(name=tool["name"], description=tool.get("description"))
    return {**labels, "input_schema": tool["parameters"]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnthropicTarget(_Anthropic, ProviderTarget):
    """A prompt file sent to the Messages API."""

    max_tokens: PositiveCount = 4096
    """The API requires one."""
    prefill: Text | None = None
    """The start of the answer, written for the model. The output includes it."""

    def _find_problems(self) -> Iterator[Problem]:
        yield from super()._find_problems()
        if self.prefill and self.prefill != self.prefill.rstrip():
            yield Problem("`prefill` ends in white space, which the API rejects. Remove it.", "prefill")

    def _asks_for(self, tag: str) -> bool:
        return tag in (self.prefill or "") or super()._asks_for(tag)

    def complete(self, request: ModelRequest) -> Completion:
        if not self.prefill:
            return super().complete(request)
        messages = [*request.messages, Message("assistant", self.prefill)]
        completion = super().complete(replace(request, messages=messages))
        rest = completion.text
        if self.endpoint():  # The hosted API continues after the prefill; some compatible servers repeat it.
            rest = rest.removeprefix(self.prefill)
        if not rest.strip() and completion.finish != "stop":
            return replace(completion, text="")  # The prefill alone is not the model's answer.
        return replace(completion, text=self.prefill + rest)


@dataclass(frozen=True, eq=False, repr=False)
class AnthropicJudge(_Anthropic, ProviderJudge):
    """Scores an answer against a rubric."""


@dataclass(frozen=True, eq=False, repr=False)
class AnthropicClaimJudge(_Anthropic, ProviderClaimJudge):
    """Counts an answer's claims, and those that the context supports."""


PROVIDER = Provider("anthropic", AnthropicTarget, AnthropicJudge, AnthropicClaimJudge, ANTHROPIC_PRICING)

"""Models on Amazon Bedrock, through the Converse API."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from digline.core.errors import CallError, explain
from digline.core.fields import Text
from digline.providers.clients import imported, shared_client
from digline.providers.registry import Provider
from digline.providers.wire import STOP_REASONS, completion_from, given, sendable, tool_call, usage_of
from digline.targets.completion import Completion, Finish, ModelRequest
from digline.targets.credentials import keep_key
from digline.targets.judge import ProviderClaimJudge, ProviderJudge
from digline.targets.model import ModelCaller
from digline.targets.network import CONNECT_TIMEOUT, connection_failure, no_connection, timed_out
from digline.targets.pricing import Pricing
from digline.targets.provider import ProviderTarget
from digline.targets.reply import Reply, excerpt

__all__ = ["BEDROCK_PRICING", "BedrockClaimJudge", "BedrockJudge", "BedrockTarget"]

BEDROCK_PRICING = Pricing(listed_as="aws")

_SECRET_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
)
_RAW_BODY = "RawBody"
_TOOL_CHOICES: dict[str, Any] = {"auto": {"auto": {}}, "required": {"any": {}}}
_FAULTS = ("malformed_model_output", "malformed_tool_use")
_FINISHES: dict[str, Finish] = {
    **STOP_REASONS,
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
}


def _keep_body(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """botocore keeps only what it can parse, and an error should quote what was really there."""
    customized_response_dict[_RAW_BODY] = response_dict["body"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Bedrock(ModelCaller):
    PROVIDER = "bedrock"
    PRICING = BEDROCK_PRICING
    BASE_URL_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")

    region: Text | None = None

    def connect(self) -> Any:
        if self.client is not None:
            return self.client
        endpoint = self.endpoint()
        return shared_client(
            "AWS_", (endpoint, self.region, self.timeout), lambda: self._new_client(endpoint)
        )

    def _new_client(self, endpoint: str | None) -> Any:
        boto3 = imported("boto3")
        for name in _SECRET_VARIABLES:
            keep_key(os.environ.get(name, ""))
        config = imported("botocore.config").Config(
            retries={"total_max_attempts": 1},
            read_timeout=self.timeout,
            connect_timeout=min(self.timeout, CONNECT_TIMEOUT),
            max_pool_connections=256,
        )
        # boto3 alone would pass over AWS_REGION, which is the one that CI and Lambda set.
        region = self.region or os.environ.get("AWS_REGION") or None
        try:
            client = boto3.Session(region_name=region).client(
                "bedrock-runtime", endpoint_url=endpoint, config=config
            )
        except Exception as error:
            raise self._failure(error) or error from None
        client.meta.events.register("before-parse.bedrock-runtime.Converse", _keep_body)
        return client

    def complete(self, request: ModelRequest) -> Completion:
        try:
            data = self.connect().converse(**self._arguments(request))
        except Exception as error:
            if failure := self._failure(error):
                raise failure from None
            raise
        return completion_from(data, _completion, self._reply(data))

    def _arguments(self, request: ModelRequest) -> dict[str, Any]:
        choice = request.tool_choice and _TOOL_CHOICES[request.tool_choice]
        return given(
            modelId=self.model,
            messages=[{"role": m.role, "content": [{"text": sendable(m.content)}]} for m in request.messages],
            system=request.system and [{"text": sendable(request.system)}],
            inferenceConfig=given(
                maxTokens=request.max_tokens,
                temperature=self.temperature,
                topP=self.top_p,
                stopSequences=list(request.stop),
            ),
            toolConfig=given(tools=[_tool(tool) for tool in request.tools], toolChoice=choice),
            outputConfig=request.response_schema and _output_config(request.response_schema),
            additionalModelRequestFields=self.extra_body,
        )

    def _reply(self, parsed: Mapping[str, Any]) -> Reply:
        """From the body as it came, or else, with the author's own client, from what botocore made of it."""
        sent = parsed.get("ResponseMetadata", {})
        rest = {key: value for key, value in parsed.items() if key not in ("ResponseMetadata", _RAW_BODY)}
        body = json.dumps(rest.get("Error", rest), default=str, ensure_ascii=False).encode("utf-8", "replace")
        body = parsed.get(_RAW_BODY, body)
        return Reply(self._source(), sent.get("HTTPStatusCode", 200), sent.get("HTTPHeaders", {}), body)

    def _failure(self, error: Exception) -> CallError | None:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "ClientError" in kinds:
            reply = self._reply(getattr(error, "response", {}))
            if "ServiceQuotaExceededException" in kinds:
                return reply.out_of_quota()
            return reply.failure(from_model=True)
        if "NoRegionError" in kinds:
            return CallError(
                f"{self.coordinate} needs a region: set `region` or `AWS_REGION`.", systemic=True
            )
        if "NoCredentialsError" in kinds:
            ways = "`AWS_PROFILE`, `AWS_BEARER_TOKEN_BEDROCK`, or `AWS_ACCESS_KEY_ID` and its secret"
            return CallError(f"{self.coordinate} needs credentials: set {ways}.", systemic=True)
        if "ConnectTimeoutError" in kinds:
            return no_connection(self._source(), min(self.timeout, CONNECT_TIMEOUT))
        if "ReadTimeoutError" in kinds:
            return timed_out(self._source(), self.timeout)
        if kinds & {"ConnectionError", "HTTPClientError", "IncompleteReadError"}:
            return connection_failure(self._source(), error)
        if "BotoCoreError" in kinds:
            return CallError(
                f"{self._source()} could not be called: {excerpt(explain(error))}", systemic=True
            )
        return None


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    schema = {"json": tool["parameters"]}
    return {"toolSpec": given(name=tool["name"], description=tool.get("description"), inputSchema=schema)}


def _output_config(schema: Mapping[str, Any]) -> dict[str, Any]:
    structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(schema)}}
    return {"textFormat": {"type": "json_schema", "structure": structure}}


def _completion(reply: Mapping[str, Any]) -> Completion:
    blocks, stop, counts = (
        reply["output"]["message"]["content"],
        reply.get("stopReason"),
        reply.get("usage", {}),
    )
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    count_keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    return Completion(
        "".join(block["text"] for block in blocks if "text" in block),
        usage_of(*map(counts.get, count_keys)),
        finish=_FINISHES.get(stop, "other") if stop else None,
        tool_calls=[tool_call(call.get("name"), call.get("input")) for call in calls],
        fault=f"it stopped with `{stop}`" if stop in _FAULTS else None,
    )


@dataclass(frozen=True, eq=False, repr=False)
class BedrockTarget(_Bedrock, ProviderTarget):
    """A prompt file sent to a model id, an inference profile or its ARN."""


@dataclass(frozen=True, eq=False, repr=False)
class BedrockJudge(_Bedrock, ProviderJudge):
    """Scores an answer against a rubric."""


@dataclass(frozen=True, eq=False, repr=False)
class BedrockClaimJudge(_Bedrock, ProviderClaimJudge):
    """Counts an answer's claims, and those that the context supports."""


PROVIDER = Provider("bedrock", BedrockTarget, BedrockJudge, BedrockClaimJudge, BEDROCK_PRICING)

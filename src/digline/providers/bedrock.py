"""Models on Amazon Bedrock, through the Converse API."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from digline.core.calls import CallError
from digline.core.fields import Text
from digline.core.files import IMAGE_TYPES, PDF, File
from digline.core.values import Message
from digline.providers.registry import Provider
from digline.providers.sdk import (
    SdkCaller,
    drop_unset,
    escape_surrogates,
    import_sdk,
    merge_fields,
)
from digline.run.response import make_tool_call
from digline.run.usage import Pricing, add_billing, read_bedrock_usage
from digline.targets import Completion, ModelRequest, ProviderClaimJudge, ProviderJudge, ProviderTarget
from digline.targets.endpoint import register_key
from digline.targets.http_errors import HttpReply, make_quota_error
from digline.targets.model import (
    expecting_model_reply,
    fill_in_blanks,
    read_finish,
)

__all__ = ["BEDROCK_PRICING", "BedrockClaimJudge", "BedrockJudge", "BedrockTarget"]

BEDROCK_PRICING = Pricing(listed_as="aws")

_SECRET_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
)
_RAW_BODY = "RawBody"
# The keys of `extra_body` that are Converse's own. Any other is the model's.
_CONVERSE_FIELDS = (
    "additionalModelResponseFieldPaths",
    "guardrailConfig",
    "outputConfig",
    "performanceConfig",
    "projectIdentifier",
    "requestMetadata",
    "serviceTier",
)
_NEEDS = {
    "NoRegionError": "a region: set `region` or `AWS_REGION`",
    "NoCredentialsError": "credentials: set `AWS_PROFILE`, `AWS_BEARER_TOKEN_BEDROCK`, "
    "or `AWS_ACCESS_KEY_ID` and its secret",
}
_UNKNOWN_FIELD = re.compile(r'Unknown parameter in (\S+): "(\w+)"')
_TOOL_CHOICES: dict[str | None, Any] = {"auto": {"auto": {}}, "required": {"any": {}}}
# With `toolUse`, these are the blocks whose kind is known.
_OTHER_BLOCKS = {"text", "reasoningContent", "citationsContent", "guardContent", "image", "toolResult"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Bedrock(SdkCaller):
    """The settings, the boto3 client and the request that Bedrock's target and judges share."""

    PROVIDER = "bedrock"
    PRICING = BEDROCK_PRICING
    BASE_URL_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
    TRUST_VARIABLE = "AWS_CA_BUNDLE"
    FILE_LIMITS: ClassVar = {**dict.fromkeys(IMAGE_TYPES, 3.75), PDF: 4.5}

    region: Text | None = None

    def find_file_problems(self, files: Sequence[File]) -> Iterator[str]:
        yield from super().find_file_problems(files)
        documents = sum(file.media_type == PDF for file in files)
        if documents > 5 or len(files) - documents > 20:
            yield f"{self.coordinate} takes at most 5 PDFs and 20 images at once. Send fewer."

    def _list_client_settings(self) -> str | None:
        return self.region

    def _build_client(self, endpoint: str | None) -> Any:
        boto3 = import_sdk("boto3")
        for name in _SECRET_VARIABLES:
            register_key(os.environ.get(name, ""))
        config = import_sdk("botocore.config").Config(
            retries={"total_max_attempts": 1},
            read_timeout=self.timeout,
            connect_timeout=self._connect_timeout,
            max_pool_connections=256,
        )
        # boto3 alone would ignore AWS_REGION, which is the one that CI and Lambda set.
        region = self.region or os.environ.get("AWS_REGION") or None
        with self._translating_errors():
            session = boto3.Session(region_name=region)
            client = session.client("bedrock-runtime", endpoint_url=endpoint, config=config)
        client.meta.events.register("before-parse.bedrock-runtime.Converse", _keep_raw_body)
        return client

    def complete(self, request: ModelRequest) -> Completion:
        with self._translating_errors():
            data = self.connect().converse(**self._build_arguments(request))
        with expecting_model_reply(self._to_http_reply(data)):
            return _read_converse_output(data)

    def _build_arguments(self, request: ModelRequest) -> dict[str, Any]:
        tools = [_format_tool(tool) for tool in request.tools]
        for_model = dict(self.extra_body)
        for_converse = {key: for_model.pop(key) for key in _CONVERSE_FIELDS if key in for_model}
        arguments = drop_unset(
            modelId=self.model,
            messages=_format_messages(request),
            system=[_format_part(request.system, ())] if request.system else None,
            inferenceConfig=drop_unset(
                maxTokens=request.max_tokens,
                temperature=self.temperature,
                topP=self.top_p,
                stopSequences=list(request.stop),
            ),
            toolConfig=drop_unset(tools=tools, toolChoice=_TOOL_CHOICES.get(request.tool_choice)),
            outputConfig=_format_schema(request.response_schema),
            additionalModelRequestFields=for_model,
        )
        return arguments | merge_fields(for_converse, arguments)

    def _to_http_reply(self, parsed: Mapping[str, Any]) -> HttpReply:
        """Rebuilds the HTTP reply from botocore's result, for errors to quote.

        A `client` that was passed in keeps no raw body, so the parsed fields stand in for it.
        """
        metadata = parsed.get("ResponseMetadata", {})
        rest = {key: value for key, value in parsed.items() if key not in ("ResponseMetadata", _RAW_BODY)}
        body = json.dumps(rest.get("Error", rest), default=str, ensure_ascii=False).encode("utf-8", "replace")
        status = metadata.get("HTTPStatusCode", 200)
        headers = metadata.get("HTTPHeaders", {})
        return HttpReply(self._describe_source(), status, headers, parsed.get(_RAW_BODY, body))

    def _translate_error(self, error: Any, kinds: set[str]) -> CallError | None:
        if "ClientError" in kinds:
            reply = self._to_http_reply(getattr(error, "response", {}))
            if "ServiceQuotaExceededException" in kinds:
                return make_quota_error(reply.describe())
            return reply.to_error(from_model=True)
        for kind, need in _NEEDS.items():
            if kind in kinds:
                return CallError(f"{self.coordinate} needs {need}.", systemic=True)
        if "ParamValidationError" in kinds and (unknown := _UNKNOWN_FIELD.search(str(error))):
            # botocore checks each field against the API as of its own release.
            return CallError(
                f"botocore {import_sdk('botocore').__version__} knows no `{unknown[2]}` in `{unknown[1]}`. "
                "Correct the name, or if it is new, run `pip install --upgrade boto3`. "
                "`response_schema` and `enforce_schema` are sent as `outputConfig`.",
                systemic=True,
            )
        return super()._translate_error(error, kinds)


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


def _keep_raw_body(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Adds the raw body to botocore's result, which otherwise holds only what could be parsed."""
    customized_response_dict[_RAW_BODY] = response_dict["body"]


def _format_messages(request: ModelRequest) -> list[dict[str, Any]]:
    """Converse wants the user to speak first, and the two roles to take turns."""
    messages = request.messages
    if messages[0].role != "user":
        messages = [Message("user", ""), *messages]
    turns: list[dict[str, Any]] = []
    request = replace(request, messages=fill_in_blanks(messages))
    for message, parts in zip(messages, request.parts(), strict=True):
        if not turns or turns[-1]["role"] != message.role:
            turns.append({"role": message.role, "content": []})
        if all(isinstance(part, File) for part in parts):
            parts.append("(no text)")  # It takes no document without some.
        turns[-1]["content"] += [_format_part(part, request.files) for part in parts]
    return turns


def _format_part(part: str | File, files: Sequence[File]) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": escape_surrogates(part)}
    block = {"format": part.media_type.partition("/")[2], "source": {"bytes": part.data}}
    if part.media_type == PDF:
        # Each needs a name of its own, and the file's may give the answer away.
        return {"document": {**block, "name": f"document {files.index(part) + 1}"}}
    return {"image": block}


def _format_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    labels = drop_unset(name=tool["name"], description=tool.get("description"))
    return {"toolSpec": {**labels, "inputSchema": {"json": tool["parameters"]}}}


def _format_schema(schema: Mapping[str, Any] | None) -> dict[str, Any]:
    if not schema:
        return {}
    structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(schema)}}
    return {"textFormat": {"type": "json_schema", "structure": structure}}


def _read_converse_output(data: Mapping[str, Any]) -> Completion:
    text = ""
    calls = []
    are_calls_known = True
    for block in data["output"]["message"]["content"]:
        for part in block.get("citationsContent", {}).get("content", [block]):
            text += part.get("text", "")
        if "toolUse" in block:
            calls.append(make_tool_call(block["toolUse"].get("name"), block["toolUse"].get("input")))
        elif _OTHER_BLOCKS.isdisjoint(block):
            are_calls_known = False
    return Completion(
        text,
        add_billing(read_bedrock_usage(data.get("usage", {})), tier=data.get("serviceTier", {}).get("type")),
        finish=read_finish(data.get("stopReason")),
        finish_reason=data.get("stopReason"),
        tool_calls=calls if are_calls_known else None,
    )

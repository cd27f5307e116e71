"""`ProviderTarget`: renders a prompt for each case, and sends it to a model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from digline._util.files import with_lf
from digline.core.calls import CallError, explain
from digline.core.digest import ADDED, digest
from digline.core.errors import Problem, Refusal
from digline.core.fields import (
    TEXT,
    FieldType,
    FilePath,
    Mismatch,
    Text,
    field_type_of,
    non_blank_text,
    parameters,
)
from digline.core.files import File, list_attachments
from digline.core.values import Message, Usage
from digline.run.case import SYSTEM_ROLES, Case, list_recorded
from digline.run.response import Response
from digline.run.target import (
    CONFIG_KEYS,
    INLINE_PROMPT,
    INLINE_SYSTEM,
    BuiltInTarget,
    Scalar,
    TargetFacts,
    scalars,
)
from digline.run.usage import ModelPrice, NoPriceList, UnknownPrice
from digline.targets.endpoint import get_host_and_port
from digline.targets.http_errors import excerpt
from digline.targets.model import ModelCall, ModelCaller, ModelRequest, ToolChoice, drop_thinking
from digline.targets.reply_parts import read_list, table_of
from digline.targets.templates import (
    JsonTable,
    PromptTemplate,
    TextTemplate,
    describe_missing_key,
    raise_if_any,
    read_json_table,
    read_source,
    select_sent_cases,
)

_TURN = "turn"

_TOOL = table_of(
    "a table with a `name`, a `description` and `parameters` as a JSON Schema",
    {"name": TEXT, "description": field_type_of(str), "parameters": field_type_of(JsonTable)},
    "name",
)
_ROLE = field_type_of(Literal["user", "assistant", "system", "developer"])
_CONTENT = non_blank_text("text that is not blank")
_MESSAGE = table_of("a message", {"role": _ROLE, "content": _CONTENT}, "role", "content")


def _read_tool(value: object) -> dict[str, Any]:
    tool: dict[str, Any] = _TOOL.convert(read_json_table(value))
    tool.setdefault("parameters", {"type": "object", "properties": {}})
    return tool


def _read_prompt(value: object) -> str | tuple[Message, ...]:
    if not isinstance(value, list | tuple):
        return with_lf(_CONTENT.convert(value))
    messages = read_list(value, "message", _read_message)
    spoken = [message.role for message in messages if message.role not in SYSTEM_ROLES]
    if spoken[-1:] != ["user"]:
        raise Mismatch("a list that does not end with a `user` message, for the model to answer")
    return tuple(messages)


def _read_message(item: object) -> Message:
    table = _MESSAGE.convert(asdict(item) if isinstance(item, Message) else item)
    return Message(table["role"], with_lf(table["content"]))


Tool = Annotated[Mapping[str, Any], replace(_TOOL, convert=_read_tool)]
_PROMPT_WORDS = "text, or a list of messages that each have a `role` and a `content`"
_PROMPT_SCHEMA = {"anyOf": [_CONTENT.schema, {"type": "array", "minItems": 1, "items": _MESSAGE.schema}]}
Prompt = Annotated[
    str | Sequence[Message | Mapping[str, str]], FieldType(_PROMPT_WORDS, _read_prompt, _PROMPT_SCHEMA)
]


@dataclass(frozen=True, eq=False, repr=False)
class _PromptFileFirst:
    """A separate base class, only so that `prompt_file` comes before `model` among the arguments."""

    prompt_file: FilePath | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ProviderTarget(ModelCaller, _PromptFileFirst, BuiltInTarget):
    """The base of each provider's target. A subclass implements `complete`, and may override `parse`."""

    _: KW_ONLY
    prompt: Prompt | None = field(default=None, metadata=ADDED)
    system: Text | None = None
    system_file: FilePath | None = None
    stop: Sequence[Text] = ()
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice | None = None
    response_schema: JsonTable | None = None
    _templates: dict[str, TextTemplate] = field(init=False, compare=False, default_factory=dict)
    """The message that the model answers is `prompt`. The rest are `system` and a chat's other messages."""
    _opening: list[tuple[str, TextTemplate]] = field(init=False, compare=False, default_factory=list)
    """The role and the template of each of those other messages."""

    @property
    def _formerly_digested(self) -> dict[str, Any]:
        """Part of the stored identity of a custom check that holds this target."""
        return {"_templates": self._templates}

    def parse(self, text: str) -> Any:
        """Turns the model's text into the output that checks see."""
        return text

    def _find_problems(self) -> Iterator[Problem]:
        yield from super()._find_problems()
        if not (self.prompt or self.prompt_file):
            yield Problem("there is no prompt. Write it as `prompt`, or name its file as `prompt_file`.")
        for key in ("prompt", "system"):
            if getattr(self, key) and getattr(self, f"{key}_file"):
                yield Problem(f"`{key}` and `{key}_file` both give that text. Keep one.", f"{key}_file")
        if self.tool_choice and not self.tools:
            yield Problem("`tool_choice` has nothing to choose from. Add `tools`.", "tool_choice")
        if self.response_schema == {}:
            yield Problem("`response_schema` is empty. Write the schema, or leave it out.", "response_schema")
        yield from self._read_templates()

    def _read_templates(self) -> Iterator[Problem]:
        for key in ("prompt", "prompt_file", "system", "system_file"):
            if not (value := getattr(self, key)):
                continue
            try:
                if key.endswith("_file"):
                    self._templates[key.removesuffix("_file")] = PromptTemplate(value)
                elif isinstance(value, str):
                    self._templates[key] = TextTemplate(value, f"`{key}`")
                else:
                    self._read_chat(value)
            except Refusal as refusal:
                for problem in refusal.problems:
                    if key.endswith("_file"):
                        problem = replace(problem, message=f"`{key}`: {problem.message}")
                    yield replace(problem, key=key)

    def _read_chat(self, messages: Sequence[Message]) -> None:
        last = max(number for number, message in enumerate(messages, 1) if message.role == "user")
        for number, message in enumerate(messages, 1):
            template = TextTemplate(message.content, f"message {number} of `prompt`")
            if number == last:
                self._templates["prompt"] = template
            else:
                self._templates[f"message {number}"] = template
                self._opening.append((message.role, template))

    def _ask_once(self, case: Case) -> Response:
        try:
            system, messages = self._render_messages(case)
            self.connect()
            self._require_price()
        except Refusal as refusal:
            raise CallError(str(refusal), systemic=isinstance(refusal, UnknownPrice)) from None
        request = ModelRequest(
            _open_with_files(messages, case),
            files=list_attachments(case.vars),
            system=system,
            max_tokens=self.max_tokens,
            stop=self.stop,
            tools=self.tools,
            tool_choice=self.tool_choice,
            response_schema=self.response_schema,
        )
        call = self._call_model(request)
        call = replace(call, completion=drop_thinking(call.completion, self._asks_for))
        return Response(
            self._read_output(call),
            input=messages[-1].content,
            cost_usd=call.cost_usd,
            latency_ms=call.latency_ms,
            usage=call.completion.usage,
            metadata=self._build_metadata(call),
            tool_calls=call.completion.tool_calls,
        )

    @property
    def is_self_contained(self) -> bool:
        return True

    def render_input(self, case: Case) -> str:
        _, messages = self._render_messages(case)
        return messages[-1].content

    def _render_messages(self, case: Case) -> tuple[str | None, list[Message]]:
        """Returns the system text and the messages for a case.

        In a conversation, a prompt with `{turn}` wraps each of the user's turns that is asked. A prompt
        without it is added to the system text. So are recorded system messages, which some APIs take nowhere
        else. Of a chat, the last user message is that prompt, and the others come before the conversation.
        """
        prompt = self._templates["prompt"]
        values = case.vars
        if case.history:
            values = {**values, _TURN: case.turn}
        instructions = []
        messages = []
        if "system" in self._templates:
            instructions.append(self._templates["system"].render(values))
        for role, template in self._opening:
            if role in SYSTEM_ROLES:
                instructions.append(template.render(values))
            else:
                messages.append(Message(role, template.render(values)))

        wraps_turns = _TURN in prompt.variables
        if not case.history:
            messages.append(Message("user", prompt.render(values)))
        elif not wraps_turns:
            instructions.append(prompt.render(values))
        first_asked = len(list_recorded(case)) - 1
        for index, message in enumerate(case.history):
            if message.role in SYSTEM_ROLES:
                instructions.append(message.content)
            elif message.role == "user" and index >= first_asked and wraps_turns:
                messages.append(Message("user", prompt.render({**values, _TURN: message.content})))
            else:
                messages.append(message)
        return "\n\n".join(filter(None, instructions)) or None, messages

    def _read_output(self, call: ModelCall) -> Any:
        completion = call.completion
        text = completion.text
        cause = ""
        if completion.finish == "length":
            cap = f"the cap of {self.max_tokens} tokens" if self.max_tokens else "its token cap"
            cause = f" It was cut off at {cap}. Raise `max_tokens`."
        elif completion.finish == "filtered":
            cause = " The model refused, or was filtered."
        if silence := completion.describe_silence():
            raise call.to_error(f"{self.coordinate} gave no usable reply: {silence}.{cause}")
        try:
            return self.parse(text)
        except Exception as error:
            raised = excerpt(explain(error))
            message = f"`{type(self).__name__}.parse` raised {raised} on the reply `{excerpt(text)}`."
            raise call.to_error(message + cause) from error

    def _asks_for(self, tag: str) -> bool:
        """Tells whether the suite's own prompt names the tag, which makes it part of the answer's format."""
        return any(tag in template.text.lower() for template in self._templates.values())

    def _build_metadata(self, call: ModelCall) -> dict[str, Any]:
        completion = call.completion
        metadata: dict[str, Any] = {
            "model": self.model,
            "config": {**self.config, "model": completion.model or self.model},
            "finish": completion.finish,
            "thinking": completion.thinking or None,
        }
        if completion.usage:
            metadata |= {key: getattr(completion.usage, key) for key in parameters(Usage)}
        if completion.tool_calls is not None:
            metadata["tools"] = [call["tool"] for call in completion.tool_calls]
        if call.price:
            metadata["rates"] = call.price.describe(is_declared=bool(self._get_declared_price()))
        return {key: value for key, value in metadata.items() if value is not None}

    def _get_declared_price(self) -> ModelPrice | None:
        """Returns the price that the suite declares for this model, or None if the provider's applies."""
        price = self._price_list.prices.get(self.model)
        return None if price is self.PRICING.prices.get(self.model) else price

    def preflight(self, cases: Sequence[Case]) -> None:
        """Fails unless the cases can be sent and the SDK and its key are there. Makes no call."""
        raise_if_any(self.case_problems(cases))
        self.connect()
        try:
            self._require_price()
        except NoPriceList as missing:
            raise_if_any([str(missing)])

    def artifacts(self) -> tuple[Path, ...]:
        templates = self._templates.values()
        return tuple(template.path for template in templates if isinstance(template, PromptTemplate))

    @property
    def config(self) -> Mapping[str, Scalar]:
        """The settings that are stored with a run: those named in `CONFIG_KEYS`."""
        settings = {"provider": self.PROVIDER, **self._collect_settings()}
        if self.base_url:
            settings["base_url"] = get_host_and_port(self.base_url)
        config = scalars({key: settings[key] for key in CONFIG_KEYS if key in settings})
        if self.response_schema:
            config["response_format"] = "json_schema"
        return config

    def facts(self) -> TargetFacts:
        prompts = {role: template.version for role, template in self._templates.items()}
        parser = None
        if type(self).parse is not ProviderTarget.parse:
            parser = read_source(type(self).parse)
        # A file counts by its text, not by its path.
        settings = {key: item for key, item in self._collect_settings().items() if not key.endswith("_file")}
        declared = self._get_declared_price()
        return TargetFacts(
            config=self.config,
            fingerprint=digest([self.PROVIDER, settings, prompts, parser]),
            declared_price=declared.rates() if declared else None,
            named_endpoint=self.base_url is not None,
            reports_cost=True,
            settings=digest([self.PROVIDER, settings, parser]),
            prompts=self._list_inline_prompts(),
        )

    def _list_inline_prompts(self) -> dict[str, str]:
        texts = {}
        if isinstance(self.prompt, str):
            texts[INLINE_PROMPT] = self.prompt
        elif self.prompt:
            messages = cast(Sequence[Message], self.prompt)
            texts[INLINE_PROMPT] = "\n\n".join(f"{message.role}:\n{message.content}" for message in messages)
        if self.system:
            texts[INLINE_SYSTEM] = with_lf(self.system)
        return texts

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(template.variables for template in self._templates.values()))

    def case_problems(self, cases: Sequence[Case]) -> Iterable[str]:
        sent = select_sent_cases(cases)
        problems = []
        for name in sorted(self.variables):
            if without := [case for case in sent if not _has_variable(case, name)]:
                reader = next(one.name for one in self._templates.values() if name in one.variables)
                problems.append(describe_missing_key(f"{reader} uses `{{{name}}}`", "vars", name, without))
        try:
            self._require_price()
        except NoPriceList:
            pass  # `preflight` reports this, together with a missing SDK.
        except UnknownPrice as unknown:
            problems.append(str(unknown))
        return problems

    def file_problems(self, case: Case) -> Iterator[str]:
        for name, value in case.vars.items():
            if isinstance(value, File) and value.text is not None and name not in self.variables:
                yield f"the prompt would never send `{value.name}`. Put `{{{{{name}}}}}` where its text goes."
        yield from self.find_file_problems(list_attachments(case.vars))


def _has_variable(case: Case, name: str) -> bool:
    return name in case.vars or (name == _TURN and case.is_conversation)


def _open_with_files(messages: Sequence[Message], case: Case) -> list[Message]:
    """Gives a conversation's first turn the files that no turn names, so that they stay there as it grows."""
    opened = list(messages)
    if not case.history:
        return opened
    asked = "".join(message.content for message in messages if message.role == "user")
    labels = [file.label for file in list_attachments(case.vars) if file.label not in asked]
    turns = sum(message.role == "user" for message in case.history)
    first = [index for index, message in enumerate(messages) if message.role == "user"][-turns]
    opened[first] = Message("user", "".join([*labels, messages[first].content]))
    return opened

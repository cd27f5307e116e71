"""What a run produces, as plain data: answers, traces, judges' replies and results.

Each is a `Record`. A record's fields are its stored keys, in their stored order, and a key at its default is
left out. So a change to a field is a change to the file format: see `store/format.py`. Nothing changes a
record once it has been handed on. Copy it with `msgspec.structs.replace`.
"""

import sys
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import fields, replace
from operator import add
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from msgspec import Meta, Struct, convert, field, structs, to_builtins

from digline.checks.retrieval import MissingIds
from digline.core.digest import digest
from digline.core.fields import is_amount
from digline.core.judges import ClaimReply, JudgeReply, PairReply
from digline.core.values import Message, Turn, Usage, output_kind
from digline.core.verdict import Status
from digline.run.response import Activity

FiniteNumber = int | Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
"""A finite number. A stored `1` is read as an int, so that it is not written back as `1.0`."""

Mark = FiniteNumber | tuple[int, ...]
"""A judge's reply without its text: a score, the claims supported and in all, or 1 or 0 for each item."""
Judged = Mapping[str, tuple[Mark, ...]]
"""By the digest of a request to a judge: its replies, in the order of the samples. See `engine/judged.py`."""


def name_request(key: str) -> str:
    """Returns a key of `Judged` without what the judge read."""
    return key.partition("|")[0]


StepKind = Literal["agent", "model", "embedding", "tool", "retrieval", "rerank"]

ERRORED_VOTES = "errored_votes"
"""Metadata key: how many votes of a `Repeated` check could not be judged."""
BETWEEN_MODELS = " + "
_CONCEALED = "(withheld) "
_REPLY_CLASSES: dict[str, Any] = {"scored": JudgeReply, "claims": ClaimReply, "pair": PairReply}
_CONVERTING = threading.Lock()

T = TypeVar("T")


def convert_data(data: object, shape: type[T], *, strict: bool = True) -> T:
    """The only caller of msgspec's `convert`, which in 0.19 can crash when two threads call it at once."""
    with _CONVERTING:
        return convert(data, shape, strict=strict)


class Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The base of all data that is stored in a file or sent to another process."""


class PartlyCompared(Record):
    """A record with stored fields that make no difference to whether two of them are equal."""

    UNCOMPARED: ClassVar[tuple[str, ...]] = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        for name in self.__struct_fields__:
            if getattr(self, name) != getattr(other, name) and name not in self.UNCOMPARED:
                return False
        return True

    def __ne__(self, other: object) -> bool:
        # A `Struct` has its own, which would compare every field.
        return not self == other


class Step(Record):
    """One operation in a trace, such as a call to a model or a tool. None means not reported."""

    kind: StepKind
    name: str
    depth: int = 0
    duration_ms: FiniteNumber | None = None
    """None if it had not ended when the call did."""
    failed: bool = False
    usage: Usage | None = None
    cost_usd: FiniteNumber | None = None
    documents: int | None = None
    arguments: str | None = None
    """A tool's arguments, or a retrieval's query."""
    result: str | None = None
    """A tool's result, or the error of a step that failed."""


class Trace(Record):
    steps: tuple[Step, ...] = ()
    """Depth first, and siblings in the order in which they started."""
    gaps: tuple[str, ...] = ()
    """Sentences on what the spans could not show, and how to mend that."""

    def mask(self, mask: Callable[[str], str]) -> "Trace":
        """Returns a copy in which every text has been through `mask`."""
        steps = []
        for step in self.steps:
            arguments = step.arguments and mask(step.arguments)
            result = step.result and mask(step.result)
            steps.append(structs.replace(step, name=mask(step.name), arguments=arguments, result=result))
        return Trace(tuple(steps), tuple(map(mask, self.gaps)))

    def without_arguments(self) -> "Trace":
        steps = tuple(structs.replace(step, arguments=None, result=None) for step in self.steps)
        return Trace(steps, self.gaps)


def join_traces(traces: Sequence[Trace | None]) -> Trace | None:
    """Returns the traces of a conversation's turns as one."""
    if not any(traces):
        return None
    steps: list[Step] = []
    gaps: list[str] = []
    for trace in filter(None, traces):
        steps += trace.steps
        gaps += trace.gaps
    return Trace(tuple(steps), tuple(dict.fromkeys(gaps)))


def _drop_subclass(value: Any, base: type[Any]) -> Any:
    """Returns one of the public dataclasses without the fields that a subclass adds, which are not stored."""
    if value is None or type(value) is base:
        return value
    return base(**{declared.name: getattr(value, declared.name) for declared in fields(base)})


class Answer(Record):
    """One sample of one case, or why there is none."""

    case: str
    sample: int
    plain_output: Any = field(default=None, name="output")
    """Read `output` instead. A conversation that is given here moves to `messages`."""
    input: str | None = None
    cost_usd: Any = None
    latency_ms: Any = None
    first_token_ms: Any = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """As checks see it: with the `activity` in it."""
    conversation: tuple[Message, ...] = ()
    """Of a case with turns."""
    messages: tuple[Message, ...] = ()
    """The output, if it is a conversation. It is held apart, since JSON could not tell it from a list."""
    in_flight: int = 1
    error: str | None = None
    run: str | None = None
    """The key of the run that got it, once another has carried it over."""
    trace: Trace | None = None
    endings: tuple[str, ...] = ()
    """How it ended, or each of its turns did: see `endings.py`."""
    state: Any = None
    """The world after it. None means not reported."""
    turns: tuple[Turn, ...] = ()
    """What came with each reply, if there were several."""
    out_of_turns: bool = False
    """Its simulated user was not done after `max_turns`."""
    models: tuple[str, ...] = ()
    """The one that its `Response` named, or else those that its spans did."""

    def __post_init__(self) -> None:
        if output_kind(self.plain_output) == "conversation":
            self.messages = tuple(self.plain_output)
            self.plain_output = None

    @property
    def output(self) -> Any:
        return self.messages or self.plain_output

    @property
    def activity(self) -> Activity:
        return Activity.from_metadata(self.metadata)

    def to_stored(self) -> Self:
        return structs.replace(
            self,
            usage=_drop_subclass(self.usage, Usage),
            conversation=tuple(_drop_subclass(message, Message) for message in self.conversation),
            messages=tuple(_drop_subclass(message, Message) for message in self.messages),
        )


class JudgeRecord(Record):
    """A judge's reply to one prompt."""

    case: str
    sample: int
    question: str
    """A digest of the check, the judge and the prompt."""
    scored: JudgeReply | None = None
    claims: ClaimReply | None = None
    pair: PairReply | None = None
    other: Mapping[str, Any] | None = None
    """The fields of a reply of any other class."""
    provider: bool = False
    """A provider's judge gave it, so a replay may use it. `question` cannot identify a function judge."""

    def set_reply(self, reply: Any, mask: Callable[[Any], Any]) -> None:
        """Stores a reply, masked, in the field for its class or else in `other`."""
        usage = _drop_subclass(reply.usage, Usage)
        for key, cls in _REPLY_CLASSES.items():
            if isinstance(reply, cls):
                stored = replace(_drop_subclass(reply, cls), reason=mask(reply.reason), usage=usage)
                setattr(self, key, stored)
                return
        self.other = mask(to_builtins(replace(reply, usage=usage)))

    def read_reply(self, reply_type: type) -> Any:
        """Returns the reply. `reply_type` is the class that its prompt asks for."""
        return self.scored or self.claims or self.pair or convert_data(self.other, reply_type)


class ReusableCalls(Record):
    """The answers and judges' replies that earlier runs hold for one case."""

    answers: tuple[Answer, ...] = ()
    replies: tuple[JudgeRecord, ...] = ()
    replay_error: str | None = None
    """In a replay: the error for a sample that is not here."""
    results: Mapping[str, "CheckResult"] = field(default_factory=dict)
    """In a replay: what its run made of them, by check key."""


class RunFiles(Record):
    """The files behind a run, by their paths from the suite's folder. A run notes them bit by bit."""

    target: Mapping[str, str | None] = field(default_factory=dict)
    """A digest of each that the target imported or read. None for the application's scratch."""
    declared: Mapping[str, str | None] = field(default_factory=dict)
    """A digest of each other that `depends_on` matches."""
    of_checks: tuple[str, ...] = ()
    """Those of the `declared` ones that the suite's checks and cases come from."""
    on_call: tuple[str, ...] = ()
    """The project's files that were first read while cases ran, and that `depends_on` lacks."""

    def __or__(self, later: "RunFiles") -> "RunFiles":
        written = {name: None for name, file_digest in self.target.items() if file_digest is None}
        return RunFiles(
            {**self.target, **later.target, **written},
            {**self.declared, **later.declared},
            tuple(sorted({*self.of_checks, *later.of_checks})),
            tuple(sorted({*self.on_call, *later.on_call})),
        )

    def list_read_on_call(self) -> list[str]:
        return [name for name in self.on_call if self.target.get(name, "") is not None]


class ToolCallView(Record):
    tool: str | None
    arguments: str | None = None
    status: str | None = None
    result: str | None = None


class PassageView(Record):
    id: str | None = None
    text: str | None = None


class AnswerView(Record):
    """One sample's answer as text for people. None means not reported; `()` means none."""

    text: str | None = None
    tool_calls: tuple[ToolCallView, ...] | None = None
    passages: tuple[PassageView, ...] | None = None
    finish: str | None = None
    trace: Trace | None = None
    state: str | None = None


class Place(Record):
    """A slice of a text."""

    start: int
    end: int


class Evidence(Record):
    """A case's input and answers as text for reports, with secrets and personal data already masked."""

    input: str | None = None
    expected: str | None = None
    answers: tuple[AnswerView, ...] = ()
    captured: Mapping[str, str] = field(default_factory=dict)
    """What the case printed and logged, under `stdout`, `stderr` and `log`."""
    images: Mapping[str, str] = field(default_factory=dict)
    """The digest of each image that the case holds, by its path from the suite's folder."""
    variables: tuple[Place, ...] = ()
    """Where the case's variables stand in `input`, if a template surrounds them."""

    def answer(self, sample: int) -> AnswerView:
        """Returns a sample's answer, or an empty one where the text was withheld or never stored."""
        if sample < len(self.answers):
            return self.answers[sample]
        return AnswerView()


class Pairing(Record, kw_only=True):
    """Which two answers a judge compared."""

    approved: str | None = None
    """A digest of the approved answer that it was judged against, if there was one."""
    answer: str
    """A digest of the answer that promoting the row approves."""
    sample: int = 0
    """Where that answer is in `Evidence.answers`."""
    masked: tuple[str, ...] = ()
    """The names of the PII patterns that masked part of it."""
    answers: int = 1
    """How many of today's answers were judged."""


class CheckResult(Record):
    """One check's result on one case, reduced over its samples."""

    status: Status
    score: FiniteNumber | None = None
    reason: str = ""
    samples: tuple[FiniteNumber, ...] = ()
    """The scores of the judged samples, in the order in which they were asked."""
    errored: int = 0
    """Samples that could not be judged."""
    measured: tuple[FiniteNumber, ...] = ()
    """A budget's raw measurement of each sample."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    shown_sample: int = field(default=0, name="shown")
    """The sample that explains the verdict best: an index into `Evidence.answers`."""
    expected_calls: tuple[ToolCallView, ...] | None = None
    adaptive: bool = False
    """The number of samples depended on how they looked, so they are no fair baseline."""
    votes: bool = False
    """Its samples are a repeated judge's votes on one answer."""
    no_input: bool = False
    """Its judge was shown an answer without an input."""
    predictions: tuple[str | None, ...] = ()
    """Under a `Classification`: the class that each judged answer names, or None. Never other text."""
    pairing: Pairing | None = None
    missing: MissingIds | None = None
    """Of a `Retrieval` or a `Selection` that missed an id, or has a `k`."""
    wrong_parts: tuple[tuple[str, ...], ...] = ()
    """The names of the wrong parts of each judged answer. Empty if all were right, or none names parts."""
    endings: tuple[tuple[str, ...], ...] = ()
    """The endings of each judged answer. Empty if none has any."""
    cut_short: bool = False
    """Sampling ended before its own test could: the run was red already, or a replay had no more answers."""
    expected: str | None = None
    """The check's own, if it has one."""
    ignores_expected: bool = False
    """The case has an `expected`, which this check does not read."""
    judged: Judged | None = None
    always_asked: str | None = None
    """Why its judge's replies cannot be reused."""

    @property
    def distinct_endings(self) -> tuple[str, ...]:
        return tuple(sorted(set[str]().union(*self.endings)))

    @property
    def unjudged_samples(self) -> int:
        """Counts the samples, and the votes of a `Repeated` check, that could not be judged."""
        return self.errored + int(self.metadata.get(ERRORED_VOTES, 0))


def conceal_part(name: str) -> str:
    """Returns what stands for a part where its name may not be kept, since a field's is a case's data."""
    if name.startswith(_CONCEALED):
        return name
    return _CONCEALED + digest(name)


class StoredResult(Record):
    """What a run file holds of a finished case."""

    case: str
    checks: Mapping[str, CheckResult] = field(name="measures")
    """By check key."""
    evidence: Evidence = field(default_factory=Evidence)
    causes: tuple[str, ...] = ()
    """In full, the failures that every call would meet. Rows give only their first words."""
    in_flight: int = 1
    """The most calls that were in flight while the target answered."""
    reported_config: Mapping[str, Any] = field(default_factory=dict, name="config")
    """What the target said of itself."""
    rates: Mapping[str, Any] = field(default_factory=dict)
    replayable: bool = True
    """Every answer could be stored just as it was judged."""
    models: tuple[str, ...] = ()
    """Those that answered. They stand for a `model` that the target's `config` lacks."""


class CaseResult(StoredResult):
    """A finished case, with what reports need and a run file's `result` does not hold."""

    costs: tuple[FiniteNumber | None, ...] = ()
    """What each of the target's answers cost, in dollars. Run files hold it with the answers, if at all."""
    latencies: tuple[FiniteNumber | None, ...] = ()
    """Likewise, how long each took, in milliseconds."""
    kept_answer: str | None = None
    """The baseline's answer, under today's masks."""
    entry_answers: Mapping[str, str] = field(default_factory=dict)
    """Likewise by check key, for the entries that were measured on another answer."""
    seconds: FiniteNumber = 0.0
    """How long the case took, with its samples and judges."""

    @classmethod
    def from_stored(cls, stored: StoredResult) -> Self:
        return cls(*structs.astuple(stored))

    def to_stored(self) -> StoredResult:
        return StoredResult(*(getattr(self, name) for name in StoredResult.__struct_fields__))

    def add_measurements(self, answers: Sequence[Answer]) -> None:
        """Takes the costs and latencies of these answers."""

        def read(amount: Any) -> float | None:
            return float(amount) if is_amount(amount) else None

        self.costs = tuple(read(answer.cost_usd) for answer in answers)
        self.latencies = tuple(read(answer.latency_ms) for answer in answers)

    @property
    def adaptive(self) -> bool:
        return any(check.adaptive for check in self.checks.values())


class CallStats(Record):
    """Counts the calls to a target, or to judges, and what they cost."""

    calls: int = 0
    usd: FiniteNumber = 0.0
    tokens: int = 0
    unpriced: int = 0
    """Calls that reported no cost. They are not known to be free."""
    reused: int = 0
    failed: int = 0
    """Calls that gave no usable reply."""
    retries: int = 0
    """Calls that repeated one which had failed."""
    unfinished: int = 0
    """Calls that were sent and have not ended. Once a run is over, those that it abandoned."""

    def __add__(self, other: "CallStats") -> "CallStats":
        return CallStats(*map(add, structs.astuple(self), structs.astuple(other)))


class Spend(Record):
    target: CallStats = field(default_factory=CallStats)
    judges: CallStats = field(default_factory=CallStats)
    simulator: CallStats = field(default_factory=CallStats)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.target + other.target, self.judges + other.judges, self.simulator + other.simulator)

    @property
    def total(self) -> CallStats:
        return self.target + self.judges + self.simulator


def make_error_result(case: str, keys: tuple[str, ...], reason: str) -> CaseResult:
    """Returns the result of a case that could not be run at all."""
    return CaseResult(case, dict.fromkeys(keys, CheckResult("error", reason=reason)), replayable=False)


def get_reported_config(results: Mapping[str, CaseResult]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Returns the configuration and the rates that the target reported, whatever order cases ended in."""
    config: Mapping[str, Any] = {}
    rates: Mapping[str, Any] = {}
    models: set[str] = set()
    for case in sorted(results):
        config = config or results[case].reported_config
        rates = rates or results[case].rates
        models.update(results[case].models)
    if models:
        config = {"model": BETWEEN_MODELS.join(sorted(models)), **config}
    return config, rates


def keep_numbers(metadata: Mapping[str, Any], named: Container[str] = ()) -> dict[str, Any]:
    """Returns the metadata that cannot quote anything: numbers, lists of numbers, and the keys named."""
    kept = {}
    for key, value in metadata.items():
        items = value if isinstance(value, list | tuple) else [value]
        if key in named or all(isinstance(item, int | float) for item in items):
            kept[key] = value
    return kept

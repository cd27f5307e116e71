"""Every key that digline stores, in baselines, runs and snapshots, and the rules for changing the first two.

Stored keys never change their name, type or default. To store something new, add a `Key` with a default:

- A file is written in the lowest format that can hold it, so a team that uses no new feature can go on
  sharing files with an older digline.
- A key that can change an outcome needs a format that no released digline reads, so that an older one refuses
  the file and says to upgrade. It takes `since=NEWEST_FORMAT`, after raising that number if it has been
  released.
- A key that only describes takes `since=2`. From format 2 on, a reader passes over keys that it does not
  know and writes them back. Format 1 has no such keys: there an unknown key is damage.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, get_args

from digline.core.checks.ids import MissingIds, MissingKind
from digline.core.classification import ClassMetric
from digline.core.judges import ClaimReply, JudgeReply, PairReply, Winner
from digline.core.values import Disclosure, Message, Usage
from digline.gate.baseline import BaselineEntry
from digline.gate.snapshots import SnapshotEntry
from digline.gate.spec import CalibrationRange, CaseSpec, CheckSpec, GateConfig, SuiteInfo, SuiteSpec
from digline.run import results
from digline.run.steps import Step, Trace
from digline.store.codec import (
    ANY,
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Choice,
    Items,
    Key,
    Malformed,
    Record,
    Table,
    Typed,
)

NEWEST_FORMAT = 2
FIRST_EXTENSIBLE_FORMAT = 2

RunKind = Literal["live", "replay", "resume"]


class NewerFormat(Malformed):
    """The file is whole, but only a newer digline can read it."""


@dataclass(frozen=True, slots=True)
class RunStart:
    """The first line of a run file."""

    key: str
    kind: RunKind
    spec: SuiteSpec
    oldest_source: str
    """The key of the run that got the oldest of its answers from the target."""


@dataclass(frozen=True, slots=True)
class RunEnd:
    """The last line of a run file."""

    spend: results.Spend
    interrupted: bool = False
    resumable: bool = False
    """This suite, or another of the same session, was cut short or had errors."""


_TEXTS, _NUMBERS, _VALUES = Items(TEXT), Items(NUMBER), Table(ANY)
_PASS_OR_FAIL = Choice("pass", "fail")
_PREDICTIONS = Items(Typed("a class or null", lambda data: data is None or type(data) is str))

# The suite, as baselines and runs describe it.

CHECK_SPEC = Record(
    CheckSpec,
    Key("name", TEXT),
    Key("identity", TEXT),
    Key("threshold", NUMBER),
    Key("tolerance", NUMBER),
    Key("row", TEXT, attribute="row_name"),
    Key("kind", Choice("deterministic", "judged", "budget", "aggregate", "wrapper"), "deterministic"),
    Key("nth", COUNT, 0),
    Key("binary", FLAG, False),
    Key("pii", FLAG, False),
    Key("cap", NUMBER, None),
    Key("measure", TEXT, None),
    Key("judge", TEXT, None),
    Key("repeats", COUNT, 1),
    Key("min_agreement", NUMBER, None),
    Key("type", TEXT, None),
    Key("over", TEXT, None),
    Key("group", TEXT, None),
    Key("metric", Choice(*get_args(ClassMetric)), None, since=2),
    Key("pairwise", FLAG, False, since=2),
    Key("code", TEXT, None, since=2),
    identity=("name", "identity", "nth"),
    one_line=True,
)
_CALIBRATION_RANGE = Record(CalibrationRange, Key("check", TEXT), Key("low", NUMBER), Key("high", NUMBER))
CASE_SPEC = Record(
    CaseSpec,
    Key("digest", TEXT),
    Key("label", Choice("positive", "negative"), None),
    Key("group", TEXT, None),
    Key("suspended", TEXT, None),
    Key("canary", FLAG, False),
    Key("band", _CALIBRATION_RANGE, None, attribute="calibration"),
    Key("without", _TEXTS, ()),
    Key("checks", Items(CHECK_SPEC), ()),
    Key("paths", TEXT, None, since=2),
    Key("class", TEXT, None, attribute="class_name", since=2),
    one_line=True,
)
GATE_CONFIG = Record(
    GateConfig,
    Key("checks", Items(CHECK_SPEC), ()),
    Key("aggregates", Items(CHECK_SPEC), ()),
    Key("samples", COUNT, 1),
    Key("min_agreement", NUMBER, None),
    Key("false_alarms", NUMBER, None),
    Key("baseline_samples", COUNT, None, since=2),
    Key("parse", TEXT, None, since=2),
    Key("counted_only", _TEXTS, ()),
    Key("never_noise", _TEXTS, ()),
    Key("pinned", _TEXTS, ()),
    Key("depends_on", _TEXTS, (), since=2),
    Key("needs_depends_on", FLAG, False, since=2),
    Key("config", _VALUES, {}, attribute="target_config"),
    Key("declared_price", Table(NUMBER), None),
    Key("expect_config", _VALUES, None),
    Key("artifacts", Table(TEXT), {}),
    Key("cases", Table(CASE_SPEC), {}),
)
_DISCLOSURE = Record(
    Disclosure,
    Key("score_metadata", Items(TEXT, as_set=True), frozenset()),
    Key("run_metadata", Items(TEXT, as_set=True), frozenset()),
    Key("artifacts", FLAG, False),
)
SUITE_INFO = Record(
    SuiteInfo,
    Key("tenant", TEXT),
    Key("name", TEXT),
    Key("environment", TEXT),
    Key("file", TEXT),
    Key("config_hash", TEXT),
    Key("declared_environment", TEXT),
    Key("environments", _TEXTS, ()),
    Key("disclosure", _DISCLOSURE, _DISCLOSURE.read({})),
    Key("named_endpoint", FLAG, False),
)


SUITE_SPEC = Record(
    SuiteSpec,
    Key("heading", SUITE_INFO, attribute="info"),
    Key("rules", GATE_CONFIG, attribute="config"),
    Key("fingerprint", TEXT, ""),
    Key("record_responses", FLAG, True),
    Key("keep_answers", FLAG, False),
    Key("reports_cost", FLAG, None),
    Key("warnings", _TEXTS, (), since=2),
    Key("tags", Table(_TEXTS), {}, since=2),  # Not in `CASE_SPEC`, which baselines hold too.
)

# A baseline file. Texts are lists of lines, and all of a case stands together, so that diffs are small.

ENTRY = Record(
    BaselineEntry,
    Key("check", TEXT),
    Key("identity", TEXT),
    Key("case", TEXT, attribute="case_digest"),
    Key("status", _PASS_OR_FAIL),
    Key("score", NUMBER),
    Key("samples", _NUMBERS, ()),
    Key("measured", _NUMBERS, ()),
    Key("nth", COUNT, 0),
    Key("votes", FLAG, False),
    Key("predictions", _PREDICTIONS, (), since=2),
    Key("masked", _TEXTS, (), since=2),
    one_line=True,
)
BASELINE_CASE = Record(
    SimpleNamespace,
    Key("rule", CASE_SPEC, attribute="spec"),
    Key("answer", _TEXTS, None),
    Key("entries", Items(ENTRY), ()),
)
BASELINE = Record(
    SimpleNamespace,
    Key("format", COUNT),
    Key("file", TEXT),  # `paths.py` reads this one too, in projects that must import nothing more.
    Key("rules", GATE_CONFIG, attribute="config"),
    Key("artifacts", Table(_TEXTS), {}),
    Key("reported_config", _VALUES, {}),
    Key("rates", _VALUES, {}),
    Key("aggregates", Items(ENTRY), ()),
    Key("cases", Table(BASELINE_CASE)),
)

# A run file. Each line is an object with one key, from `RUN_LINES`.

_USAGE = Record(
    Usage,
    Key("input_tokens", COUNT),
    Key("output_tokens", COUNT),
    Key("cache_read_tokens", COUNT, 0),
    Key("cache_write_tokens", COUNT, 0),
    Key("thinking_tokens", COUNT, None),
)
_MESSAGES = Items(Record(Message, Key("role", TEXT), Key("content", TEXT)))
_STEP = Record(
    Step,
    Key("kind", TEXT),
    Key("name", TEXT),
    Key("depth", COUNT, 0),
    Key("duration_ms", NUMBER, None),
    Key("failed", FLAG, False),
    Key("usage", _USAGE, None),
    Key("cost_usd", NUMBER, None),
    Key("documents", COUNT, None),
    Key("arguments", TEXT, None),
    Key("result", TEXT, None),
)
_TRACE = Key("trace", Record(Trace, Key("steps", Items(_STEP), ()), Key("gaps", _TEXTS, ())), None, since=2)


ANSWER = Record(
    results.Answer,
    Key("case", TEXT),
    Key("sample", COUNT),
    Key("output", ANY, None, attribute="plain_output"),
    Key("input", TEXT, None),
    Key("cost_usd", ANY, None),
    Key("latency_ms", ANY, None),
    Key("first_token_ms", ANY, None, since=2),
    Key("usage", _USAGE, None),
    Key("metadata", _VALUES, {}),
    Key("conversation", _MESSAGES, ()),
    Key("messages", _MESSAGES, ()),
    Key("in_flight", COUNT, 1),
    Key("error", TEXT, None),
    Key("run", TEXT, None),
    _TRACE,
)
_REPLY_KEYS = Key("reason", TEXT), Key("cost_usd", NUMBER, None), Key("usage", _USAGE, None)
JUDGE_RECORD = Record(
    results.JudgeRecord,
    Key("case", TEXT),
    Key("sample", COUNT),
    Key("question", TEXT),
    Key("scored", Record(JudgeReply, Key("score", NUMBER), *_REPLY_KEYS), None),
    Key("claims", Record(ClaimReply, Key("supported", COUNT), Key("total", COUNT), *_REPLY_KEYS), None),
    Key("pair", Record(PairReply, Key("winner", Choice(*get_args(Winner))), *_REPLY_KEYS), None, since=2),
    Key("provider", FLAG, False),
)
_TOOL_CALLS = Items(
    Record(
        results.ToolCallView,
        Key("tool", ANY),
        Key("arguments", TEXT, None),
        Key("status", TEXT, None),
        Key("result", TEXT, None),
    )
)
_PASSAGES = Items(Record(results.PassageView, Key("id", TEXT, None), Key("text", TEXT, None)))
_ANSWER_VIEW = Record(
    results.AnswerView,
    Key("text", TEXT, None),
    Key("tool_calls", _TOOL_CALLS, None),
    Key("passages", _PASSAGES, None),
    Key("finish", TEXT, None),
    _TRACE,
)
_EVIDENCE = Record(
    results.Evidence,
    Key("input", TEXT, None),
    Key("expected", TEXT, None),
    Key("answers", Items(_ANSWER_VIEW), ()),
    Key("captured", Table(TEXT), {}),
)
_PAIRING = Record(
    results.Pairing,
    Key("approved", TEXT, None),
    Key("answer", TEXT),
    Key("sample", COUNT, 0),
    Key("masked", _TEXTS, ()),
)
_MISSING_IDS = Record(MissingIds, Key("kind", Choice(*get_args(MissingKind))), Key("ids", _TEXTS))
_CHECK_RESULT = Record(
    results.CheckResult,
    Key("status", Choice("pass", "fail", "error")),
    Key("score", NUMBER, None),
    Key("reason", TEXT, ""),
    Key("samples", _NUMBERS, ()),
    Key("errored", COUNT, 0),
    Key("measured", _NUMBERS, ()),
    Key("metadata", _VALUES, {}),
    Key("shown", COUNT, 0, attribute="shown_sample"),
    Key("expected_calls", _TOOL_CALLS, None),
    Key("adaptive", FLAG, False),
    Key("no_input", FLAG, False, since=2),
    Key("predictions", _PREDICTIONS, (), since=2),
    Key("pairing", _PAIRING, None, since=2),
    Key("missing", _MISSING_IDS, None, since=2),
)
CASE_RESULT = Record(
    results.CaseResult,
    Key("case", TEXT),
    Key("measures", Table(_CHECK_RESULT), attribute="checks"),
    Key("evidence", _EVIDENCE, _EVIDENCE.read({})),
    Key("causes", _TEXTS, ()),
    Key("in_flight", COUNT, 1),
    Key("config", _VALUES, {}, attribute="reported_config"),
    Key("rates", _VALUES, {}),
    Key("replayable", FLAG, True),
)
_CALL_STATS = Record(
    results.CallStats,
    Key("calls", COUNT, 0),
    Key("usd", NUMBER, 0.0),
    Key("tokens", COUNT, 0),
    Key("unpriced", COUNT, 0),
    Key("reused", COUNT, 0),
    Key("failed", COUNT, 0, since=2),
)
_NO_CALLS = _CALL_STATS.read({})
SPEND = Record(results.Spend, Key("target", _CALL_STATS, _NO_CALLS), Key("judges", _CALL_STATS, _NO_CALLS))
RUN_LINES: Mapping[str, Record[Any]] = {
    "start": Record(  # It also holds the file's `format`.
        RunStart,
        Key("key", TEXT),
        Key("kind", Choice("live", "replay", "resume")),
        Key("outline", SUITE_SPEC, attribute="spec"),
        Key("answered", TEXT, attribute="oldest_source"),
    ),
    "answer": ANSWER,
    "reply": JUDGE_RECORD,
    "result": CASE_RESULT,
    "end": Record(
        RunEnd, Key("spend", SPEND), Key("interrupted", FLAG, False), Key("resumable", FLAG, False)
    ),
}

# A `.verdicts` snapshot file, by the verdict's name.

SNAPSHOT = Table(
    Record(
        SnapshotEntry,
        Key("status", _PASS_OR_FAIL),
        Key("score", NUMBER),
        Key("threshold", NUMBER),
        Key("tolerance", NUMBER),
        Key("bounds", Table(NUMBER)),
        Key("identity", TEXT, None),
        Key("judge", TEXT, None),
        Key("repeats", COUNT, 1),
        Key("min_agreement", NUMBER, None),
        Key("samples", _NUMBERS, ()),
        Key("measured", _NUMBERS, ()),
    )
)


def is_extensible(data: object) -> bool:
    """Tells whether the file that this data opens may hold unknown keys. Refuses a format that is too new."""
    number = data.get("format") if isinstance(data, dict) else None
    if type(number) is not int or number < 1:
        raise Malformed("it has no `format` number")
    if number > NEWEST_FORMAT:
        raise NewerFormat(
            f"it is in format {number}, and this digline reads up to {NEWEST_FORMAT}. "
            "Upgrade digline to the version that wrote it."
        )
    return number >= FIRST_EXTENSIBLE_FORMAT


def write_record(record: Record[Any], value: object, replacing: object = None) -> tuple[dict[str, Any], int]:
    """Returns a value as JSON data, and the lowest format that can hold it.

    `replacing` is the stored data that the value was made from. Its unknown keys are kept.
    """
    data = record.write(value)
    has_unknown = record.restore_unknown(replacing, data)
    return data, max(record.format_needed(data), FIRST_EXTENSIBLE_FORMAT if has_unknown else 1)

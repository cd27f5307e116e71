"""A baseline as plain data, and the ways in which the system under test differs from it.

A `Baseline` holds the `GateConfig` that a team accepted, and an entry for each accepted row. An entry counts
only for the version of the case and of the check that it was measured with, so editing either makes the row
new. A `Difference` is a prompt, a setting or a price that has changed since; it is shown, and gates nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, Self

import msgspec
from msgspec import structs

from digline._util.secrets import scrub
from digline.checks.budgets import budget_score
from digline.core.verdict import status_of
from digline.gate.renames import digest_cases, find_renames, rename_keys
from digline.gate.spec import CheckSpec, GateConfig, SuiteInfo, check_key, index_by_key
from digline.run.masking import MASKER
from digline.run.results import BETWEEN_MODELS, CaseResult, FiniteNumber, Judged, Record, get_reported_config
from digline.run.target import Scalar

DifferenceKind = Literal["artifact", "config", "list_price"]


class BaselineEntry(Record):
    """One accepted row."""

    check: str
    identity: str
    case_digest: str = msgspec.field(name="case")
    """The digest of the case that it was measured with; for an aggregate, of all its cases."""
    status: Literal["pass", "fail"]
    score: FiniteNumber
    samples: tuple[FiniteNumber, ...] = ()
    measured: tuple[FiniteNumber, ...] = ()
    """A budget's raw measurements."""
    nth: int = 0
    votes: bool = False
    """Its samples are a repeated judge's votes on one answer."""
    predictions: tuple[str | None, ...] = ()
    """One for each of `answer_scores`. Empty if no `Classification` counted it when it was accepted."""
    masked: tuple[str, ...] = ()
    """If its check approves an answer: the names of the PII patterns that masked part of that answer."""
    held_to: tuple[FiniteNumber, ...] = ()
    """The costs that `@run::total_cost` holds the case to, if they are not those `measured`."""
    model: str | None = None
    """Of a budget: the baseline's model when it was accepted. A merge can bring in another."""
    wrong_parts: tuple[str, ...] | None = None
    """The parts that any of its answers had wrong. None if it is compared by score alone: see `parts.py`."""
    endings: tuple[str, ...] = ()
    """How its answers ended. Empty if they did not say, or an older digline wrote it."""
    answer: str | None = None
    """The answer that it was measured on, where the case's kept answer cannot stand for that."""
    judged: Judged | None = None
    """What its judge replied, so that the same request need not be sent again."""

    @property
    def key(self) -> str:
        return check_key(self.check, self.identity, self.nth)

    @property
    def held_costs(self) -> tuple[float, ...]:
        return self.held_to or self.measured

    @property
    def answer_scores(self) -> tuple[float, ...]:
        """One score for each answer. A judge's votes on a single answer say nothing of the target's noise."""
        if self.votes or not self.samples:
            return (self.score,)
        return self.samples

    def is_outdated(self, config: GateConfig, check: CheckSpec) -> bool:
        """Tells whether the threshold has moved across this score, which no test for a change would see."""
        return self.status != status_of(self.score, check.threshold) and not config.fails_on_any_sample(check)


class Sources(Record):
    """What `--digline-changed` must know of a suite, and no commit can tell it."""

    target: str
    """The `target_settings` of the suite."""
    files: tuple[str, ...] = ()
    """The files and folders that runs have read during calls, from the suite's folder."""
    scratch: tuple[str, ...] = ()
    """What git ignores and a run has read and written. It is kept since a warm cache is only read."""


class Figure(Record):
    """One cell of a score table."""

    value: FiniteNumber
    cases: int
    pass_rate: FiniteNumber | None = None
    lacks: int = 0
    """How many more cases it would be over, had all been run and judged."""
    amount: FiniteNumber | None = None
    """Of a budget: its mean measurement, which is shown in place of its score."""


class Figures(Record, kw_only=True):
    """The score table of a run that was promoted. They are kept for `digline history`, and gate nothing."""

    key: str = ""
    """The key of the baseline that the promotion left."""
    cases: int
    suite_cases: int
    checks: dict[str, Figure] = msgspec.field(default_factory=dict)
    aggregates: dict[str, Figure] = msgspec.field(default_factory=dict)
    cost: Figure | None = None
    model: str | None = None
    left_red: int = 0
    """How many of the run's rows were still red after the promotion."""
    top_up: bool = False


@dataclass(frozen=True, slots=True)
class Baseline:
    """The content of one baseline file."""

    file: str
    """The name of the suite file that it belongs to."""
    config: GateConfig
    entries: Mapping[str, Mapping[str, BaselineEntry]] = field(default_factory=dict)
    """By case id, then check key."""
    aggregates: Mapping[str, BaselineEntry] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)
    """With `keep_answers`: the accepted answer of each case."""
    reported_config: Mapping[str, Scalar] = field(default_factory=dict)
    rates: Mapping[str, Scalar] = field(default_factory=dict)
    sources: Sources | None = None
    figures: Mapping[str, Figures] = field(default_factory=dict, compare=False)
    """By where the file holds them: see `store/figure_lines.py`. Only those with its key are current."""
    former_ids: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By today's id: the one that the file has, if `under_ids_of` changed it."""
    gaps: Mapping[str, Mapping[str, float]] = field(default_factory=dict, compare=False)
    """By case id, then aggregate key. Only the file's layout depends on them: see `store/gaps.py`."""

    def under_ids_of(self, config: GateConfig) -> Self:
        """Returns it with today's id for each renamed case. Whatever compares by id starts from this view."""
        ids = find_renames(self.config, config)
        if not ids:
            return self
        view = replace(
            self,
            config=structs.replace(self.config, cases=rename_keys(self.config.cases, ids)),
            entries=rename_keys(self.entries, ids),
            answers=rename_keys(self.answers, ids),
            former_ids={case: former for former, case in ids.items()},
        )
        return replace(view, aggregates={key: view._follow_renames(key, config) for key in self.aggregates})

    def _follow_renames(self, key: str, today: GateConfig) -> BaselineEntry:
        """Returns an aggregate's entry, whose digest names its cases. A stale one would lose its score."""
        entry = self.aggregates[key]
        for config in (today, self.config):
            check = config.checks_by_key.get(key)
            if check is None or check.over is None or check.over not in config.checks_by_key:
                continue
            counted = config.counted_cases(check.over, check.group)
            for cases in (counted, [case for case in counted if check.over in self.entries.get(case, {})]):
                digests = {case: config.cases[case].digest for case in cases}
                if digest_cases(check.over, rename_keys(digests, self.former_ids)) == entry.case_digest:
                    return structs.replace(entry, case_digest=digest_cases(check.over, digests))
        return entry

    def entry(self, case_id: str, case_digest: str, check: CheckSpec) -> BaselineEntry | None:
        """Returns the entry for this version of the case and check, unless it measured another model.

        A budget's is scored under today's cap. Rows carry it to every output, so it holds no answer or reply.
        """
        entry = self.entries.get(case_id, {}).get(check.key)
        if (
            entry is None
            or entry.case_digest != case_digest
            or (entry.model and self.is_of_other_model(entry))
        ):
            return None
        if entry.judged or entry.answer is not None:
            entry = structs.replace(entry, judged=None, answer=None)
        if check.cap is None or not entry.measured:
            return entry
        # The status stays as accepted: a tighter cap must not make a known failure that nobody approved.
        scores = tuple(budget_score(measured, check.cap) for measured in entry.measured)
        return structs.replace(entry, score=min(scores), samples=scores if entry.samples else ())

    def find_cost_entry(self, config: GateConfig, case_id: str) -> BaselineEntry | None:
        """Returns the entry with the costs that today's version of the case is held to, of any budget."""
        for check in config.checks_of(case_id):
            entry = self.entry(case_id, config.cases[case_id].digest, check)
            if entry and check.limits_total_cost:
                return entry
        return None

    @property
    def model(self) -> str | None:
        return name_model(self.config, self.reported_config)

    def is_of_other_model(self, entry: BaselineEntry) -> bool:
        return bool(entry.model and self.model and not self.knows_models(entry.model))

    def find_other_model(self, case: str, check: CheckSpec) -> str | None:
        """Returns the model that a row's entry measured, if it is left out for that."""
        entry = self.entries.get(case, {}).get(check.key)
        return entry.model if entry and self.is_of_other_model(entry) else None

    def approved_answer(self, config: GateConfig, case_id: str) -> str | None:
        """Returns the kept answer, if it was given to today's version of the case."""
        entries = self.entries.get(case_id, {})
        # Where a case has checks that approve its answer, only their rows replace it.
        approving_keys = entries.keys() & index_by_key(config.approving_checks_of(case_id))
        versions = {entries[key].case_digest for key in approving_keys or entries}
        if versions != {config.cases[case_id].digest}:
            return None
        return self.answers.get(case_id)

    def knows_models(self, model: str) -> bool:
        """Tells whether these models are among its own. Some of the cases may use only some of them."""
        known = (self.model or "").split(BETWEEN_MODELS)
        return set(model.split(BETWEEN_MODELS)) <= set(known)

    def tolerance(self, check: CheckSpec, case_id: str | None = None) -> float:
        """Returns the stricter of the accepted tolerance and today's."""
        if not check.tolerance:
            return 0.0
        accepted = self.config.checks_by_key.get(check.key)
        if accepted is None and case_id and case_id in self.config.cases:
            accepted = index_by_key(self.config.cases[case_id].checks).get(check.key)
        return min((accepted or check).tolerance, check.tolerance)


@dataclass(frozen=True, slots=True)
class BaselineLookup:
    """What the search for a suite's baseline found."""

    baseline: Baseline | None = None
    key: str | None = None
    problem: str | None = None
    """Why it cannot be read, and the way out."""
    borrowed: bool = False
    """It is the declared environment's, for want of this one's."""
    older: tuple[str, ...] = ()
    """This suite file's baselines that lie under another tenant, name or environment."""
    undeclared: tuple[str, ...] = ()
    """Its baselines of environments that it does not declare, which no run can be held against."""
    foreign: str | None = None
    """With no baseline of ours: the file in which the published `digline` package keeps this suite's."""
    renamed_from: str | None = None
    """The suite file that the baseline names, if that is gone and this one has taken its place."""

    @property
    def own(self) -> "BaselineLookup":
        """The same without a borrowed baseline, which no promotion starts from or replaces."""
        return BaselineLookup() if self.borrowed else self

    def under_ids_of(self, config: GateConfig) -> Self:
        return replace(self, baseline=self.baseline.under_ids_of(config)) if self.baseline else self

    def needs_whole_promotion(self, info: SuiteInfo) -> bool:
        """Tells whether this is a further environment's first baseline, which must have every row."""
        is_first = self.borrowed or self.baseline is None
        return is_first and info.environment != info.declared_environment


@dataclass(frozen=True, slots=True)
class Difference:
    """Something under test that changed since the baseline, and so may explain a failure."""

    kind: DifferenceKind
    name: str
    before: str | None
    now: str | None
    withheld: bool = False


def name_model(config: GateConfig, reported: Mapping[str, Scalar]) -> str | None:
    model = {**config.target_config, **reported}.get("model")
    return str(model) if model else None


def list_run_differences(
    baseline: Baseline | None, config: GateConfig, results: Mapping[str, CaseResult]
) -> tuple[Difference, ...]:
    """Returns what changed between the baseline and the run that gave these results."""
    if baseline is None:
        return ()
    reported, rates = get_reported_config(results)
    answered = sum(bool(result.models) for result in results.values())
    is_partial = 0 < answered < sum(case.is_counted for case in config.cases.values())
    if is_partial and baseline.knows_models(str(reported["model"])):
        reported = {**reported, "model": baseline.model}
    return tuple(find_differences(baseline, config, reported, rates))


def find_differences(
    baseline: Baseline, config: GateConfig, reported: Mapping[str, Scalar], rates: Mapping[str, Scalar]
) -> Iterator[Difference]:
    """Yields the prompts, target settings and list prices that are not as the baseline has them."""
    yield from _compare_artifacts(baseline.config.with_defaults_of(config), config)
    before = dict(baseline.config.target_config)
    if reported:  # With no answer in hand, nothing is known of what the target would have reported.
        before.update(baseline.reported_config)
    now = {**config.target_config, **reported}
    if "model" not in before and "model" not in config.target_config:
        now.pop("model", None)  # An older digline did not record it, so it is not known to have changed.
    yield from _compare_tables("config", before, now)
    same_model = before.get("model") == now.get("model")
    if same_model and baseline.rates.get("pricing") == rates.get("pricing") == "list":
        yield from _compare_tables("list_price", baseline.rates, rates)


def _compare_artifacts(accepted: GateConfig, config: GateConfig) -> Iterator[Difference]:
    for change in _compare_tables("artifact", accepted.artifact_versions, config.artifact_versions):
        name = change.name
        texts = [side.artifacts.get(name) for side in (accepted, config)]
        if any(name in side.artifact_digests and not side.artifacts[name] for side in (accepted, config)):
            texts = [text and "" for text in texts]  # Git ignores it, so there is no diff.
        yield Difference("artifact", name, _to_text(texts[0]), _to_text(texts[1]))


def _compare_tables(
    kind: DifferenceKind, before: Mapping[str, Scalar], now: Mapping[str, Scalar]
) -> Iterator[Difference]:
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            yield Difference(kind, name, _to_text(before.get(name)), _to_text(now.get(name)))


def _to_text(value: Scalar | None) -> str | None:
    """It is masked here, since an older digline stored it as it came."""
    return None if value is None else _mask(scrub(str(value)))


# Each red row shows the same prompts. Secrets are taken out first, since more may become known at any time.
_mask = lru_cache(maxsize=32)(MASKER.whole_text)

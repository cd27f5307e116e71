"""A stateful property test of the gate's promise, over the engine and the real store.

A team edits its suite, promotes parts, interrupts, resumes and replays, and now and then its application gets
worse. A model, which shares no logic with the gate, remembers what the team approved. After every step, a
full strict run may be green only if each approved row was judged afresh, under rules at least as strict, and
is no worse. One team starts with no settings, and one with the fixed rule. Either may switch.

The same must hold when a suite is skipped as unchanged. The application reads a file at call time, a variable
chooses its model, and a twin of the suite in another folder saves runs.

For a long run: `DIGLINE_EXAMPLES=3000 pytest tests/engine/test_green_means_checked.py -k promise`
"""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from digline import Case, JudgeReply, LlmRubric, Mean, Refusal, Suite
from digline._util.reads import Reads
from digline.changed.skips import explain_why_run
from digline.changed.tree import GitTree
from digline.engine import unchecked
from digline.engine.coordinator import Coordinator
from digline.engine.settings import Settings
from digline.gate.build_spec import build_spec
from digline.load.dependencies import Dependencies
from digline.run.suite import CODE_DIGEST_PREFIX, LoadedSuite
from digline.store.paths import list_baselines, read_owner
from tests.support.engine import run_in
from tests.support.gating import Quality
from tests.support.git import git

CASES, CHECKS, ENVIRONMENTS = map(st.sampled_from, ("abc", ("quality", "rubric"), ("dev", "prod")))
SCORES = st.sampled_from([0.2, 0.4, 0.6, 0.8])
ROWS = st.sets(
    st.sampled_from(["a::", "b::", "c::", "::quality", "::rubric", "@run::mean", "@run::baseline"]),
    min_size=1,
)


@dataclass(frozen=True)
class Check:
    edition: int = 0
    threshold: float = 0.5
    tolerance: float = 0.05
    leniency: float = 0.0
    """What the judge's code adds to every score."""

    def is_as_strict_as(self, other):
        is_same = (self.edition, self.leniency) == (other.edition, other.leniency)
        return is_same and self.threshold >= other.threshold and self.tolerance <= other.tolerance


@dataclass(frozen=True)
class Question:
    edition: int = 0
    suspended: bool = False
    without: tuple = ()


@dataclass(frozen=True)
class Draft:
    """The suite as the team has it written."""

    file: str = "suite.py"
    name: str = "desk"
    environments: tuple = ("prod",)
    cases: dict = field(default_factory=lambda: dict.fromkeys("ab", Question()))
    checks: dict = field(default_factory=lambda: dict.fromkeys(("quality", "rubric"), Check()))
    prompt: str = "Be brief."
    pinned: bool = False
    has_fixed_rule: bool = False

    def rows(self):
        return [
            (case, name)
            for case, each in self.cases.items()
            for name in self.checks
            if name not in each.without
        ]

    def load(self, folder, environment, target):
        checks = [make_check(name, check) for name, check in self.checks.items()]
        cases = [
            Case(
                case,
                {"edition": each.edition},
                suspended="it is being rewritten" if each.suspended else None,
                without=each.without,
            )
            for case, each in self.cases.items()
        ]
        mean = [Mean("quality", 0.1, 0.3)] if "quality" in self.checks else []
        suite = Suite("acme", "dev", self.name, [*checks, *mean], cases, environments=self.environments)
        suite = replace(suite, depends_on=["app.txt"])
        if self.has_fixed_rule:
            suite = replace(suite, samples=1)
        chosen = environment if environment in self.environments else "dev"
        pins = ("prompt.txt",) if self.pinned else ()
        # No file holds this suite, so its judges' code is told apart by what makes them differ.
        codes = {id(check): f"{CODE_DIGEST_PREFIX}{self.checks[check.name].leniency}" for check in checks}
        artifacts = {"prompt.txt": self.prompt}
        module = ModuleType("suite")
        return LoadedSuite(
            folder / self.file, suite, target, chosen, artifacts, pins, module, code_digests=codes
        )


def make_check(name, check):
    if name == "quality":
        return Quality(threshold=check.threshold, tolerance=check.tolerance, edition=check.edition)
    leniency = check.leniency

    def judge(prompt):
        return JudgeReply(float(re.search(r'"answer">\n(.*)', prompt)[1]) + leniency, "as it says")

    return LlmRubric(f"Edition {check.edition}", judge, check.threshold, check.tolerance, name=name)


@dataclass
class Approval:
    """What the team has approved in one environment."""

    rows: dict = field(default_factory=dict)
    """By case and check: the case's edition, the check's edition, the score, and whether it passed."""
    checks: dict = field(default_factory=dict)
    """By name and edition."""
    suspended: set = field(default_factory=set)
    pinned_text: str | None = None
    needs_fixed_rule: bool = False


class Team(RuleBasedStateMachine):
    def __init__(self, has_fixed_rule):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp())
        self.folder = self.scratch / "evals"
        self.folder.mkdir()
        self.draft = self.last_accepted = Draft(has_fixed_rule=has_fixed_rule)
        (self.folder / self.draft.file).touch()
        self.quality, self.down = dict.fromkeys("abc", 0.8), set()
        self.approved = {}
        self.model = "large"
        for name in ("app.txt", "tone.txt"):
            (self.folder / name).write_text("kind")
        self.unfinished = {"dev": {}, "prod": {}}
        """The answers of the runs since the last one that finished, which alone may be resumed."""
        for environment in ("dev", "prod"):
            self.promote(environment, None, False)

    def teardown(self):
        shutil.rmtree(self.scratch)

    def answer(self, case, folder):
        is_rude = (folder / "tone.txt").read_text().startswith("rude")
        return 0.2 if is_rude or self.model == "small" else self.quality[case]

    def session(self, environment, *, folder=None, draft=None, rows=None, stop_after=None, **options):
        """Does what the plugin does for a folder. Returns the rows, and the answers that the target gave."""
        folder, draft, answers = folder or self.folder, draft or self.draft, {}

        def target(case):
            if case.id in self.down:
                raise ConnectionError("the desk is closed")
            answers[case.id] = self.answer(case.id, folder)
            return str(answers[case.id])

        target.config = {"model": self.model}

        coordinator, infos = Coordinator(Settings(**options), folder), []
        if (folder / draft.file).exists():
            loaded = draft.load(folder, environment, target)
            infos.append(build_spec(loaded).info)
            if loaded.environment == environment:
                only = rows and (lambda label: any(each in label for each in rows))
                reads = Reads()
                dependencies = Dependencies(reads, loaded, folder)
                dependencies.prepare()
                dependencies.resume()
                reads.is_collected = True
                take_files = (lambda: None) if options.get("replay") else dependencies.take_files
                run_in(coordinator, loaded, only=only, stop_after=stop_after, take_files=take_files)
                reads.stop()
            else:
                coordinator.add_unchecked(
                    unchecked.describe_skipped(folder, draft.file, infos[0], "undeclared")
                )
        for path in list_baselines(folder):
            if unchecked.is_orphan(path, infos, lambda file: True):
                coordinator.add_unchecked(
                    unchecked.describe_orphan(path, str(path), strict=options.get("strict", False))
                )
        finished = coordinator.close(interrupted=stop_after is not None)
        found = [row for each in finished for row in each.report.rows]
        if folder == self.folder and answers and not options.get("replay"):
            is_unfinished = stop_after is not None or any(row.outcome == "error" for row in found)
            earlier = self.unfinished[environment] if options.get("resume") else {}
            self.unfinished[environment] = {**earlier, **answers} if is_unfinished else {}
        return found, answers

    def edit(self, **changes):
        draft = replace(self.draft, **changes)
        try:
            draft.load(self.folder, "dev", str)
        except Refusal:
            return  # pytest would stop at collection.
        if draft.file != self.draft.file and (self.folder / self.draft.file).exists():
            (self.folder / self.draft.file).rename(self.folder / draft.file)
        self.draft = draft

    @rule(
        case=CASES,
        change=st.sampled_from([None, {}, {"edition": 1}, {"suspended": True}, {"without": ("rubric",)}]),
    )
    def edit_case(self, case, change):
        cases = {**self.draft.cases, case: Question(**change or {})}
        self.edit(cases={key: each for key, each in cases.items() if key != case or change is not None})

    @rule(name=CHECKS, change=st.sampled_from([None, {}, {"edition": 1}, {"leniency": 0.2}]))
    def edit_check(self, name, change):
        checks = {
            **self.draft.checks,
            name: Check(**change or {}) if name == "rubric" else Check(bool(change)),
        }
        self.edit(checks={key: each for key, each in checks.items() if key != name or change is not None})

    @rule(
        name=CHECKS,
        limit=st.sampled_from(
            [{"threshold": 0.3}, {"threshold": 0.7}, {"tolerance": 0}, {"tolerance": 0.25}]
        ),
    )
    def edit_limit(self, name, limit):
        self.edit(
            checks={
                key: replace(each, **limit) if key == name else each
                for key, each in self.draft.checks.items()
            }
        )

    @rule(
        change=st.sampled_from(
            [
                *({"environments": each} for each in ((), ("prod",), ("prodution",))),
                *({"file": each} for each in ("suite.py", "suite_desk.py")),
                *({"name": each} for each in ("desk", "counter")),
                *({"prompt": each} for each in ("Be brief.", "Be rude.")),
                *({"pinned": each} for each in (True, False)),
                *({"has_fixed_rule": is_fixed} for is_fixed in (True, False)),
            ]
        )
    )
    def edit_suite(self, change):
        self.edit(**change)

    @rule()
    def upgrade(self):
        """What was accepted under the fixed rule turns out to be from a release that had it by default."""
        for path in list_baselines(self.folder):
            stored = json.loads(path.read_bytes())
            if stored["rules"].get("samples_unset") is False:
                del stored["rules"]["samples_unset"]
                path.write_text(json.dumps(stored))
                self.approved[path.stem].needs_fixed_rule = False
        self.edit(has_fixed_rule=False)

    @rule()
    def undo_edits(self):
        (self.folder / self.draft.file).touch()
        self.edit(**vars(self.last_accepted))
        self.down.clear()

    @rule()
    def delete_suite(self):
        (self.folder / self.draft.file).unlink(missing_ok=True)

    @rule(case=CASES, score=st.none() | SCORES)
    def change_application(self, case, score):
        self.down = {case} if score is None else set()
        self.quality[case] = score or self.quality[case]

    @rule(environment=ENVIRONMENTS, score=SCORES)
    def promote_a_copy_on_another_model(self, environment, score):
        if (self.folder / self.draft.file).exists() and self.owns_its_baselines():
            copy, quality = replace(self.draft, file="suite_copy.py"), self.quality
            (self.folder / copy.file).touch()
            self.quality = dict.fromkeys(quality, score)
            self.session(environment, draft=copy, promote=True)
            (self.folder / copy.file).unlink()
            self.quality = quality

    @rule(name=st.sampled_from(["app.txt", "tone.txt"]), word=st.sampled_from(["kind", "kind", "rude"]))
    def edit_file(self, name, word):
        path = self.folder / name
        path.write_text(f"{word} {path.read_text()}")
        self.unfinished = {"dev": {}, "prod": {}}

    @rule(environment=ENVIRONMENTS, then=st.sampled_from(["resume", "replay"]))
    def reuse_after_an_edit(self, environment, then):
        self.session(environment, stop_after=1 if then == "resume" else None)
        self.edit_file("app.txt" if self.down else "tone.txt", "kind")
        rows, answers = self.session(environment, **{then: True})
        assert {row.case for row in rows if row.outcome == "passed"} <= {"@run", *answers}

    @rule(environment=ENVIRONMENTS, change=st.sampled_from(["nothing", "tone", "model"]))
    def skip_after_a_change(self, environment, change):
        copy = shutil.copytree(self.folder, self.scratch / "branch", ignore=shutil.ignore_patterns("runs"))
        rows, _ = self.session(environment, folder=copy, strict=True)
        if rows and not any(row.is_red for row in rows):  # A skip assumes that its commit was green.
            author = ("-c", "user.name=A", "-c", "user.email=a@example.com")
            for command in (["init"], ["add", "."], [*author, "commit", "-m", "Green"]):
                git("-C", str(copy), *command)
            if change == "tone":
                (copy / "tone.txt").write_text("rude")
            self.model = "small" if change == "model" else "large"
            if self.is_skipped(environment, copy):
                self.assert_checked(environment, {case: self.answer(case, copy) for case in self.draft.cases})
            self.model = "large"
        shutil.rmtree(copy)

    def is_skipped(self, environment, folder):
        def target(case):
            raise AssertionError("a skip makes no call")

        target.config = {"model": self.model}
        loaded, reads = self.draft.load(folder, environment, target), Reads()
        reads.stop()
        dependencies = Dependencies(reads, loaded, folder)
        return not explain_why_run(
            GitTree(folder, "HEAD"), dependencies, build_spec(loaded), Settings(strict=True)
        )

    @rule(environment=ENVIRONMENTS, score=SCORES)
    def promote_a_twins_saved_run(self, environment, score):
        twin = shutil.copytree(self.folder, self.scratch / "twin", ignore=shutil.ignore_patterns("runs"))
        saved, quality = self.scratch / "saved", self.quality
        (self.scratch / ".git").mkdir()
        self.quality = dict.fromkeys(quality, score)
        self.session(environment, folder=twin, save_to=str(saved))
        self.quality = quality
        rows, _ = self.session(environment, promote=True, replay=True, replay_key=f"{saved}/")
        assert not any(row.accepted for row in rows)
        for folder in (twin, saved, self.scratch / ".git"):
            shutil.rmtree(folder, ignore_errors=True)

    def owns_its_baselines(self):
        """Otherwise a copy could not be told from the suite itself, renamed."""
        baselines = list_baselines(self.folder)
        return {(read_owner(path), path.parent.name) for path in baselines} == {
            (self.draft.file, self.draft.name)
        }

    @rule(
        environment=ENVIRONMENTS,
        rows=st.none() | ROWS,
        stop_after=st.none() | st.integers(0, 2),
        replay=st.booleans(),
    )
    def run(self, environment, rows, stop_after, replay):
        self.session(environment, rows=rows, stop_after=stop_after, replay=replay)

    @rule(environment=ENVIRONMENTS, case=CASES, score=SCORES)
    def resume_after_a_change(self, environment, case, score):
        self.quality[case] = score
        resumable = self.unfinished[environment]
        rows, answers = self.session(environment, strict=True, resume=True)
        if not any(row.is_red for row in rows):
            self.assert_checked(environment, {**resumable, **answers})
            self.unfinished[environment] = {}

    @rule()
    def accept_everything(self):
        for environment in ("dev", "prod"):
            self.promote(environment, None, False)

    @rule(environment=ENVIRONMENTS, rows=st.none() | ROWS, replay=st.booleans())
    def promote(self, environment, rows, replay):
        before = {path for path in list_baselines(self.folder) if path.stem == environment}
        found, _ = self.session(environment, rows=rows, promote=True, replay=replay)
        accepted = {(row.case, row.name): row for row in found if row.accepted}
        after = {path for path in list_baselines(self.folder) if path.stem == environment}
        if not accepted or not after:
            return
        is_first = len(after) > len(before)
        if is_first:
            self.approved[environment] = Approval()
        approval, draft = self.approved[environment], self.draft
        if ("@run", "mean") in accepted:  # That promotes the cases which it counts, at whatever they scored.
            counted = [case for case, each in draft.cases.items() if not each.suspended]
            approval.rows = {
                key: each
                for key, each in approval.rows.items()
                if key[1] != "quality" or key[0] not in counted
            }
            approval.checks.setdefault(("quality", draft.checks["quality"].edition), draft.checks["quality"])
        for (case, name), row in accepted.items():
            if case != "@run":
                self.approve(approval, case, name, row.now.score)
        if is_first or ("@run", "baseline") in accepted:
            self.approve_rules(approval)

    def approve(self, approval, case, name, score):
        check, edition = self.draft.checks[name], self.draft.cases[case].edition
        earlier, passed = approval.rows.get((case, name)), score >= check.threshold
        # A gain within the tolerance is not recorded, and what a lost approval held is not known.
        if earlier is None or abs(earlier[2] - score) <= 0.25:
            score -= check.tolerance if earlier is None else max(0, min(check.tolerance, score - earlier[2]))
        approval.rows[case, name] = edition, check.edition, score, passed
        approval.checks.setdefault((name, check.edition), check)
        approval.suspended.discard(case)

    def approve_rules(self, approval):
        draft = self.last_accepted = self.draft
        today = {
            (case, name): (draft.cases[case].edition, draft.checks[name].edition)
            for case, name in draft.rows()
        }
        approval.rows = {key: each for key, each in approval.rows.items() if today.get(key) == each[:2]}
        approval.checks = {(name, check.edition): check for name, check in draft.checks.items()}
        approval.suspended = {case for case, each in draft.cases.items() if each.suspended}
        approval.pinned_text = draft.prompt if draft.pinned else None
        approval.needs_fixed_rule = draft.has_fixed_rule

    @invariant()
    def green_means_checked(self):
        # On a copy, so that these runs are never the ones that a later step replays or resumes.
        copy = shutil.copytree(self.folder, self.scratch / "ci", ignore=shutil.ignore_patterns("runs"))
        for environment in ("dev", "prod"):
            rows, answers = self.session(environment, folder=copy, strict=True)
            if not any(row.is_red for row in rows):
                self.assert_checked(environment, answers)
        shutil.rmtree(copy)

    def assert_checked(self, environment, answers):
        draft, approval = self.draft, self.approved[environment]
        assert {"dev", *draft.environments} >= self.approved.keys()
        assert approval.pinned_text in (None, draft.pinned and draft.prompt)
        assert draft.has_fixed_rule or not approval.needs_fixed_rule
        for (case, name), (edition, check_edition, bar, passed) in approval.rows.items():
            if case in approval.suspended and case not in answers:
                continue
            assert case in answers and (case, name) in draft.rows() and draft.cases[case].edition == edition
            check, approved = draft.checks[name], approval.checks[name, check_edition]
            assert check.is_as_strict_as(approved)
            score = answers[case] + check.leniency
            assert score >= bar - approved.tolerance - 1e-6 and (
                score >= check.threshold - 1e-6 or not passed
            )


@pytest.mark.parametrize("has_fixed_rule", [False, True], ids=["default", "fixed"])
def test_the_promise_holds(has_fixed_rule):
    chosen = settings(
        max_examples=int(os.environ.get("DIGLINE_EXAMPLES", 10)),
        stateful_step_count=12,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(20)(lambda: Team(has_fixed_rule)), settings=chosen)


def follow(steps, has_fixed_rule=False):
    team = Team(has_fixed_rule)
    try:
        for name, *arguments in steps:
            getattr(team, name)(*arguments)
            team.green_means_checked()
    finally:
        team.teardown()


@pytest.mark.parametrize(
    ("guard", "instead", "steps"),
    [
        (
            "gate.suite_changes._compare_limits",
            lambda *_: (),
            [("edit_limit", "rubric", {"tolerance": 0.25})],
        ),
        ("engine.unchecked.is_orphan", lambda *_: False, [("delete_suite",)]),
        ("engine.unchecked.find_undeclared", lambda *_: [], [("edit_suite", {"environments": ()})]),
        (
            "gate.spec.CheckSpec.has_other_code",
            lambda *_: False,
            [("edit_check", "rubric", {"leniency": 0.2})],
        ),
        (
            "engine.suite_run.SuiteRun.has_errors",
            True,
            [("run", "dev", None, None, False), ("resume_after_a_change", "dev", "a", 0.2)],
        ),
        ("run.results.RunFiles.list_read_on_call", lambda _: [], [("skip_after_a_change", "dev", "tone")]),
        (
            "engine.unchecked.explain_other_sources",
            lambda *_: None,
            [("skip_after_a_change", "dev", "model")],
        ),
        ("store.runs.is_twins_run", lambda *_: False, [("promote_a_twins_saved_run", "dev", 0.2)]),
        ("store.fingerprint.StoredRunCheck.edit_of_target", None, [("reuse_after_an_edit", "dev", "resume")]),
        ("store.fingerprint.StoredRunCheck.edit_of_target", None, [("reuse_after_an_edit", "dev", "replay")]),
    ],
)
def test_the_model_notices_a_missing_guard(monkeypatch, guard, instead, steps):
    follow(steps)
    monkeypatch.setattr(f"digline.{guard}", instead)
    with pytest.raises(AssertionError):
        follow(steps)


@pytest.mark.parametrize("score", [0.2, 0.4, 0.6])
def test_a_fall_is_seen_after_an_upgrade_and_after_a_row_was_accepted_from_a_stored_run(score):
    steps = [
        ("upgrade",),
        ("change_application", "a", score),
        ("run", "dev", None, None, False),
        ("promote", "dev", {"a::"}, True),
        ("change_application", "b", score),
        ("change_application", "b", 0.8),
        ("change_application", "a", 0.1),
    ]
    follow(steps, has_fixed_rule=True)


def test_the_model_notices_if_the_fixed_rule_can_be_dropped_unseen(monkeypatch):
    steps = [("edit_suite", {"has_fixed_rule": False})]
    follow(steps, has_fixed_rule=True)
    monkeypatch.setattr("digline.gate.suite_changes._GATING_KEYS", ())
    with pytest.raises(AssertionError):
        follow(steps, has_fixed_rule=True)

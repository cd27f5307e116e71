"""Real pytest runs of suites with a `Classification`."""

import json
import subprocess
import sys

import pytest

from tests.support.classes import METRICS, compute_reference
from tests.support.server import Server

CLASSES = {f"{name[0]}{n}": name for name in ("billing", "login", "refund") for n in range(6)}
USUAL = {**CLASSES, "b0": "login", "l0": "no idea, sorry"}
WORSE = {**USUAL, "r0": "billing", "r1": "billing", "r2": "billing"}

# An answer that is a list gives one of its items for each sample.
TARGET = """
    asked = []

    def target(case):
        answer = look_up(case)
        asked.append(case.id)
        return answer[(asked.count(case.id) - 1) % len(answer)] if isinstance(answer, list) else answer
"""


def write_suite(project, metrics=METRICS, over="Equals()", classes=CLASSES, settings="", more=""):
    aggregates = [f"Classification('equals', {metric!r}, 0.1, 0{more})" for metric in metrics]
    project.suite(
        ", ".join([over, *aggregates]),
        f"[Case(id, {{'q': 'about ' + id}}, name, group='g' + id[0]) for id, name in {classes!r}.items()]",
        ("counted_only=['equals'], " if metrics else "") + settings,
        TARGET,
    )


def report(project, *arguments, run=None):
    ran = (run or project.run)("--digline-report=report.json", *arguments)
    (suite,) = json.loads((project.path / "report.json").read_text())["suites"]
    return ran, suite, {row["check"]: row for row in suite["rows"] if row["case"] is None}


def read_predictions(project):
    cases = json.loads(project.baseline().read_text())["cases"]
    return {case: held["entries"][0].get("predictions") for case, held in cases.items()}


def reference(metric, answers, cases=CLASSES):
    true, said = [CLASSES[case] for case in cases], [answers[case] for case in cases]
    labels = sorted({*true, *said} & set(CLASSES.values()))
    return pytest.approx(compute_reference(metric, true, said, labels), abs=5.1e-7)


@pytest.fixture
def promoted(project):
    write_suite(project)
    project.answer(USUAL)
    assert project.promote().status == 0
    return project


def test_scores_are_scikit_learns_over_the_suite_and_in_each_group(project):
    write_suite(project, more=", by_group=True")
    project.answer(WORSE)
    ran, suite, rows = report(project)
    assert ran.status == 0
    for metric in METRICS:
        assert rows[metric]["score"] == reference(metric, WORSE)
        for letter in "blr":
            in_group = [case for case in CLASSES if case[0] == letter]
            assert rows[f"{metric}[group=g{letter}]"]["score"] == reference(metric, WORSE, in_group)
    assert [table["group"] for table in suite["class_tables"]] == [None, "gb", "gl", "gr"]


def test_a_fall_shows_its_classes_and_new_confusions_in_every_output(promoted):
    assert promoted.run("--digline-strict").status == 0
    promoted.answer(WORSE)
    ran, suite, _ = report(promoted, "--digline-report=report.md")
    assert ran.red == sorted(f"@run::{metric}" for metric in METRICS)
    markdown = (promoted.path / "report.md").read_text()
    for line in (
        "refund: F1 1.000 -> 0.667 (3 of 6 found, 0 wrongly given)",
        "refund taken for billing: 3 cases (+3)",
        'e.g. r0: {"q": "about r0"}',
    ):
        assert line in ran.text
        assert markdown.count(line) == 1
    assert "billing taken for login" not in ran.text
    (table,) = suite["class_tables"]
    assert table["rows"] == list(METRICS)
    assert [(each["name"], each["f1_change"]) for each in table["classes"]] == [
        ("refund", -0.333333),
        ("billing", -0.194805),
        ("login", 0),
    ]
    first = {"expected": "refund", "predicted": "billing", "cases": 3, "change": 3, "example": "r0"}
    assert table["confusions"][0] == first


def test_with_no_baseline_a_failure_shows_the_weakest_and_commonest(project):
    write_suite(project, ["macro_f1"])
    project.edit("suite.py", "0.1, 0", "0.9, 0")
    project.answer(WORSE)
    text = project.run().text
    assert "weakest   refund: F1 0.667" in text
    assert "confused  refund taken for billing: 3 cases\n" in text
    assert "login taken for (no class): 1 case" in text
    assert "answered: no idea, sorry" in text


def test_a_baseline_holds_class_names_and_no_other_answer(promoted):
    assert read_predictions(promoted) == {**{case: [name] for case, name in USUAL.items()}, "l0": [None]}
    assert "sorry" not in promoted.baseline().read_text()


def test_a_changed_wrong_prediction_is_a_fall_and_is_promoted(promoted):
    promoted.answer(USUAL, l0="refund")
    assert promoted.run().red == ["@run::macro_f1", "@run::macro_precision", "@run::weighted_f1"]
    promoted.promote()
    assert read_predictions(promoted)["l0"] == ["refund"]
    written = promoted.baseline().read_bytes()
    assert promoted.run().status == promoted.promote().status == 0
    assert promoted.baseline().read_bytes() == written


@pytest.mark.parametrize("settings", ["", "false_alarms='1/20'"])
@pytest.mark.parametrize("selection", [(), ("-k", "macro_f1")])
def test_it_can_be_added_to_a_baseline_that_has_no_predictions(project, settings, selection):
    write_suite(project, ["accuracy"], settings=settings)
    project.edit("suite.py", "Classification('equals', 'accuracy',", "Mean('equals',")
    project.answer(USUAL)
    project.promote()
    assert '"class"' not in project.baseline().read_text()
    assert set(read_predictions(project).values()) == {None}
    project.edit("suite.py", "Equals(),", "Equals(), Classification('equals', 'macro_f1', 0.1, 0),")
    ran, suite, rows = report(project)
    assert ran.status == 0
    assert (rows["macro_f1"]["change"], rows["macro_f1"]["score"]) == ("new", reference("macro_f1", USUAL))
    assert {each["change"] for each in suite["class_tables"][0]["confusions"]} == {None}
    project.promote(*selection)
    assert set(read_predictions(project)["b0"]) == {"login"}
    assert json.loads(project.baseline().read_text())["cases"]["b0"]["rule"]["class"] == "billing"
    assert report(project)[2]["macro_f1"]["change"] == "unchanged"


@pytest.mark.parametrize("settings", ["", "false_alarms='1/20'"])
def test_a_new_class_that_an_old_answer_names_is_no_fall(project, settings):
    write_suite(project, settings=settings)
    project.answer(USUAL, l0="other", o1="other")
    project.promote()
    write_suite(project, classes={**CLASSES, "o1": "other"}, settings=settings)
    ran, _, rows = report(project)
    assert ran.status == 0
    assert {rows[metric]["change"] for metric in METRICS} == {"unchanged"}


@pytest.mark.parametrize(
    ("over", "expected", "answers", "predictions"),
    [
        ("Equals()", ["a", "b"], ["B", "a"], [None, "a"]),
        ("Levenshtein('equals', 0.7)", ["billing", "refund"], ["biling", "billng"], ["billing", "billing"]),
        ("ContainsExpected(False, name='equals')", ["ab", "cd"], ["It is AB.", "Ab, I think"], ["ab", "ab"]),
        ("Number(name='equals')", [1, 2], ["I give it 2 stars", "3"], ["2", None]),
        ("Equals()", [{"n": 1}, {"n": 2}], [{"output": {"n": 2.0}}, {"output": {"m": 2}}], ["2", None]),
        (
            "check(name='equals')(lambda i: i.output.lower() == i.expected)",
            ["a", "b"],
            ["A", " A"],
            ["a", "a"],
        ),
    ],
)
def test_an_answer_names_a_class_as_the_check_would_match_it(project, over, expected, answers, predictions):
    write_suite(project, ["accuracy"], over, dict(zip("xy", expected, strict=True)))
    project.answer(zip("xy", answers, strict=True))
    assert project.promote().status == 0
    assert read_predictions(project) == {"x": predictions[:1], "y": predictions[1:]}


def test_with_samples_a_case_counts_by_its_status_and_its_commonest_wrong_class(project):
    write_suite(
        project, over="Equals(threshold=0.5)", settings="samples=5, min_agreement='3/5', concurrency=1"
    )
    wavering = {
        "b1": ["login", "billing", "billing", "login", "billing"],
        "b2": ["login", "refund", "billing", "refund", "hm"],
    }
    project.answer(USUAL, **wavering)
    _, _, rows = report(project, "--digline-promote")
    assert rows["macro_f1"]["score"] == reference("macro_f1", {**USUAL, "b2": "refund"})
    assert read_predictions(project)["b2"] == ["login", "refund", "billing", "refund", None]


def test_misses_that_waver_between_classes_are_noise(project):
    write_suite(project, ["macro_precision"], settings="samples=3, min_agreement='2/3', concurrency=1")
    project.answer(USUAL, b0=["hm", "hm", "refund"])
    project.promote()
    project.answer(USUAL, b0=["hm", "refund", "refund"])
    assert report(project)[2]["macro_precision"]["change"] == "within_noise"


def test_under_false_alarms_one_sample_is_held_against_single_samples(project):
    write_suite(project, over="Equals(threshold=0.5)", settings="false_alarms='1/20', concurrency=1")
    project.answer(USUAL, b1=["refund", "billing", "billing"])
    project.promote()
    ran, suite, rows = report(project)
    assert ran.status == 0
    singles = [{**USUAL, "b1": each} for each in ["refund", "billing", "billing"]]
    first, *others = (reference("macro_f1", each).expected for each in singles)
    assert rows["macro_f1"]["score"] == pytest.approx(others[0] + first - (first + sum(others)) / 3, abs=3e-6)
    assert {each["change"] for each in suite["class_tables"][0]["confusions"]} == {0}
    project.answer(WORSE)
    ran = project.run()
    assert ran.red == sorted(f"@run::{metric}" for metric in METRICS)
    assert "refund taken for billing: 3 cases (+3)" in ran.text


def test_under_false_alarms_a_steady_system_gets_its_exact_scores(project):
    write_suite(project, settings="false_alarms='1/20'")
    project.answer(USUAL)
    project.promote()
    answers = {**USUAL, "b0": "hm"}
    project.answer(answers)
    ran, _, rows = report(project)
    assert ran.status == 0
    assert [rows[metric]["score"] for metric in METRICS] == [reference(each, answers) for each in METRICS]


def test_under_false_alarms_misses_that_move_to_a_class_lower_its_precision(project):
    write_suite(project, ["macro_precision", "accuracy"], settings="false_alarms='1/20'")
    misses = ["b0", "b1", "b2", "l0", "l1", "l2"]
    project.answer(CLASSES, **dict.fromkeys(misses, "no idea"))
    project.promote()
    project.answer(CLASSES, **dict.fromkeys(misses, "refund"))
    assert project.run().red == ["@run::macro_precision"]


def test_xdist_a_replay_and_the_command_agree_with_a_plain_run(promoted):
    promoted.answer(WORSE)
    _, plain, rows = report(promoted)
    command = [sys.executable, "-m", "digline", "compare", "--json"]
    compared = subprocess.run(command, cwd=promoted.path, capture_output=True, text=True, check=False)
    assert compared.returncode == 1, compared.stderr
    _, spread, _ = report(promoted, "-n2", run=promoted.xdist)
    ran, replayed, _ = report(promoted, "--digline-replay")
    assert ran.asked == []
    for other in (json.loads(compared.stdout)["suites"][0], spread, replayed):
        assert other["class_tables"] == plain["class_tables"]
        assert [row for row in other["rows"] if row["case"] is None] == list(rows.values())


def test_redaction_withholds_class_names_unless_they_are_disclosed(promoted):
    promoted.answer(WORSE, l1="a private answer")
    files = ["report.json", "report.md", "report.html"]

    def show():
        ran = promoted.run("--digline-redact", *(f"--digline-report={name}" for name in files))
        assert "r0: right -> wrong" in ran.text
        return [ran.text, *((promoted.path / name).read_text() for name in files)]

    assert not any(word in text for text in show() for word in ("refund", "about r0", "private answer"))
    write_suite(promoted, settings="disclosure=Disclosure(run_metadata={'classes'})")
    for text in show():
        assert "refund" in text
        assert "about r0" not in text
        assert "private answer" not in text


def test_a_toml_suite_names_the_metric(project):
    aggregate = """
        [[assertions]]
        type = "equals"

        [[assertions]]
        type = "classification"
        over = "equals"
        metric = "macro_f1"
        threshold = "1/4"
        tolerance = 0
    """
    with Server(lambda request: {"answer": "ok a"}) as server:
        cases = [{"id": each, "expected": f"ok {each}"} for each in "ab"]
        project.toml(server.url, cases, 'counted_only = ["equals"]', more=aggregate)
        ran, _, rows = report(project)
    assert ran.status == 0
    assert rows["macro_f1"]["score"] == 0.333333


def test_an_answer_that_names_several_classes_is_no_class(project):
    classes = {"all": "refund", "long": "lost card", "short": "card", "both": "card", "right": "card"}
    write_suite(project, ["accuracy"], "ContainsExpected(name='equals')", classes)
    lost = "It is a lost card."
    project.answer(all="refund, card", long=lost, short=lost, both="card or lost card", right="A card.")
    _, suite, rows = report(project)
    assert rows["accuracy"]["score"] == 0.4
    confusions = {each["example"]: each["predicted"] for each in suite["class_tables"][0]["confusions"]}
    assert confusions == {"all": None, "short": "lost card", "both": None}


def test_a_bare_number_at_an_output_path_is_a_class(project):
    cases = [{"id": "a", "expected": 0}, {"id": "b", "expected": 1}]
    checks = 'type = "equals"\n[[assertions]]\ntype = "classification"\nover = "equals"\nmetric = "accuracy"'
    with Server(lambda request: {"answer": 0}) as server:
        project.toml(server.url, cases)
        project.edit(
            "suite.toml", 'type = "contains"\nneedle = "ok"', f"{checks}\nthreshold = 1\ntolerance = 0"
        )
        ran, _, rows = report(project)
    assert rows["accuracy"]["score"] == 0.5
    assert "1 taken for 0: 1 case" in ran.text

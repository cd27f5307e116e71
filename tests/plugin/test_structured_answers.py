"""`parse`, models as answers and each field's accuracy, in real runs."""

import json

import pytest

from digline.cli import main

CASES = "[Case(each, expected={'port': 'Kiel', '<b>|seats': 2}) for each in 'abc']"
RIGHT = '```json\n{"port": "Kiel", "<b>|seats": 2}\n```'
ACCURACY = [
    {"check": "fields", "field": "port", "accuracy": 0.333333, "matched": 1, "total": 3},
    {"check": "fields", "field": "<b>|seats", "accuracy": 0.666667, "matched": 2, "total": 3},
]


def read_suite(project):
    return json.loads((project.path / "r.json").read_text())["suites"][0]


@pytest.fixture
def extracting(project):
    project.suite("Fields()", CASES, "parse='json'")
    project.answer(a=RIGHT, b=RIGHT.replace("Kiel", "Oslo"), c="Sorry.")
    return project


def test_an_answer_that_does_not_parse_is_counted(extracting):
    checks = "Fields(), Mean('fields', 0.5, 0), Contains('```')"
    extracting.suite(checks, CASES, "parse='json'")
    ran = extracting.run("--digline-report=r.json")
    assert (ran.rows("failed"), ran.rows("error")) == (["b::fields", "c::contains", "c::fields"], [])
    assert [row["score"] for row in read_suite(extracting)["rows"] if row["check"] == "mean"] == [0.5]


def test_every_report_gives_each_fields_accuracy(extracting, capsys):
    ran = extracting.xdist("-n2", *(f"--digline-report=r.{each}" for each in ("json", "md", "html")))
    assert "33.3%  port (1 of 3)" in ran.text
    assert read_suite(extracting)["fields"] == ACCURACY
    assert "| `fields` | `port` | 33.3% | 1 of 3 |" in (extracting.path / "r.md").read_text()
    html = (extracting.path / "r.html").read_text()
    assert "<code>&lt;b&gt;|seats</code>" in html
    assert "<td>66.7%</td>" in html
    (extracting.path / "r.json").unlink()
    main(["report", "--suite", "suite.py", "-o", "r.json"])
    assert read_suite(extracting)["fields"] == ACCURACY


def test_a_case_adds_the_mean_of_its_samples(project):
    target = """
        ports = iter(["Kiel", "Oslo", "Kiel", "Kiel"] + ["Kiel"] * 8)
        target = lambda case: {"port": next(ports)}
    """
    project.suite("Fields()", CASES, "samples=4, min_agreement='2/4'", target)
    assert "91.7%  port (2.75 of 3)" in project.run().text


def test_redaction_withholds_values_and_shows_names_only_if_disclosed(extracting):
    def run():
        ran = extracting.run(
            "--digline-redact", *(f"--digline-report=r.{each}" for each in ("json", "md", "html"))
        )
        return ran.text + "".join(path.read_text() for path in extracting.path.glob("r.*"))

    shown = run()
    assert [word for word in ("Kiel", "Oslo", "seats") if word in shown] == []
    extracting.suite("Fields()", CASES, "parse='json', disclosure=Disclosure({'field_counts'})")
    shown = run()
    assert [word for word in ("Kiel", "Oslo", "seats") if word in shown] == ["seats"]
    assert read_suite(extracting)["fields"] == ACCURACY


def test_parse_can_be_turned_on_in_a_replay(extracting):
    extracting.suite("Fields()", CASES)
    assert len(extracting.run().rows("error")) == 3
    extracting.suite("Fields()", CASES, "parse='json'")
    ran = extracting.run("--digline-replay")
    assert (ran.calls, ran.rows("passed"), ran.rows("error")) == ([], ["a::fields"], [])


@pytest.mark.parametrize(
    ("before", "now", "change"), [(None, "json", 'none to "json"'), ("json", None, '"json" to none')]
)
def test_changing_parse_needs_a_promotion(project, before, now, change):
    project.suite(settings=f"parse={before!r}")
    project.promote()
    project.suite(settings=f"parse={now!r}")
    ran = project.run()
    assert ran.red == ["@run::baseline"]
    assert f"`parse` changed from {change}" in ran.text


@pytest.mark.parametrize("options", [(), ("--digline-redact",)])
def test_a_broken_csv_cell_is_refused_with_its_line(project, options):
    project.toml("http://127.0.0.1:1", settings='parse = "json"')
    project.edit("suite.toml", "cases.json", "cases.csv")
    project.write("cases.csv", "id,expected\na,[1]\nb,plain\nc,{port: Kiel}\n")
    ran = project.run("--collect-only", *options)
    assert ran.status == 2
    assert "cases.csv:4: in case `c`, `expected` starts like JSON" in ran.text
    assert "Kiel" not in ran.text


def test_models_are_judged_stored_and_replayed(project):
    target = """
        import dataclasses, datetime, pydantic

        Leg = dataclasses.make_dataclass("Leg", [("day", datetime.date)])

        class Trip(pydantic.BaseModel):
            legs: list[Leg]

        TRIP = Trip(legs=[Leg(datetime.date(2024, 5, 1))])

        def target(case):
            log(case.id)
            return {"a": TRIP, "b": Response(TRIP), "c": {"legs": TRIP.legs}}[case.id]
    """
    cases = "[Case(each, expected=TRIP) for each in 'abc']"
    project.suite("Equals(), Fields(), JsonSchema(Trip)", cases, target=target)
    assert len(project.spawn().rows("passed")) == 9
    ran = project.spawn("--digline-replay")
    assert (len(ran.rows("passed")), ran.calls) == (9, [])


def test_beside_text_a_custom_check_gets_the_expected_that_was_declared(project):
    target = "import dataclasses; Goal = dataclasses.make_dataclass('Goal', ['word']); target = look_up"
    checks = "check(lambda inputs: inputs.expected.word in inputs.output, name='reached')"
    project.suite(checks, "[Case('a', expected=Goal('ok'))]", target=target)
    assert project.run().rows("passed") == ["a::reached"]

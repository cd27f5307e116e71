import json
import textwrap

import pytest

from digline.checks.identity import identity
from digline.load.loader import load_suite
from tests.support.suite_files import CASES, CHECK, HTTP, PROVIDER, SETTINGS, refusal_of

WHOLE = SETTINGS + HTTP + CHECK


def test_a_suite_is_read_with_the_defaults_of_the_python_form(project):
    loaded = project.load()
    suite = loaded.suite
    assert (suite.tenant, suite.environment, suite.name, suite.samples) == ("harbour", "dev", "ferries", 3)
    assert [case.id for case in suite.cases] == ["first-boat", "bicycles"]
    assert (loaded.environment, loaded.artifacts, loaded.module, loaded.check_lines) == (
        "dev",
        {},
        None,
        (11,),
    )


def test_every_setting_can_be_written(project):
    settings = """
        samples = 3
        min_agreement = "2/3"
        concurrency = 4
        timeout = 12.5
        keep_answers = true
        false_alarms = "1/20"
        never_noise = ["contains"]
        counted_only = ["contains"]
        """
    mean = '[[assertions]]\ntype = "mean"\nover = "contains"\nthreshold = 0.5\ntolerance = 0'
    suite = project.load(settings=settings, checks=CHECK + mean).suite
    assert (suite.samples, suite.concurrency, suite.timeout, suite.keep_answers) == (3, 4, 12.5, True)
    assert (suite.min_agreement, suite.false_alarms) == (pytest.approx(2 / 3), 0.05)
    assert suite.never_noise == suite.counted_only == ("contains",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_the_file_was_saved_changes_nothing(project, encoding):
    check = '[[assertions]]\ntype = "contains"\nneedle = """pier\ncafé"""\n'
    clean = project.load(checks=check)
    saved = project.write("OTHER.TOML", clean.path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert load_suite(saved).suite == clean.suite


def test_paths_start_from_the_suite_file_wherever_the_run_starts(project, monkeypatch, tmp_path):
    project.toml(target=PROVIDER)
    monkeypatch.chdir(tmp_path)
    loaded = load_suite(project.folder.relative_to(tmp_path) / "suite.toml")
    assert (len(loaded.suite.cases), list(loaded.artifacts)) == (2, ["prompt.md"])


def test_loading_writes_nothing_and_expands_no_variable(project, monkeypatch):
    monkeypatch.setenv("DIGLINE_URL", "not a url")
    path = project.toml(target=HTTP.replace("http://127.0.0.1:9", "${DIGLINE_URL}"))
    before = set(project.folder.rglob("*"))
    assert load_suite(path).target.url == "${DIGLINE_URL}/ask"
    assert set(project.folder.rglob("*")) == before


@pytest.mark.parametrize("key", ["tenant", "environment", "name", "cases"])
def test_the_four_mandatory_keys_have_no_default(project, key):
    project.toml()
    text = "".join(line for line in WHOLE.splitlines(True) if not line.startswith(key))
    [line] = refusal_of(project.write("suite.toml", text)).splitlines()
    assert line.startswith(f"suite.toml:1: [suite]: a suite needs `{key}`")


@pytest.mark.parametrize(
    ("old", "new", "start", "words"),
    [
        ("tenant", "tennant", "suite.toml:2: [suite]", "Did you mean `tenant`?"),
        ("[suite]", "[siute]", "suite.toml:1: ", "Did you mean `suite`?"),
        ("[target]", "[targets]", "suite.toml:6: ", "Did you mean `target`?"),
        ("[[assertions]]", "[[assertion]]", "suite.toml:11: ", "Did you mean `assertions`?"),
        ("[[assertions]]", "[assertions]", "suite.toml:11: ", "with `[[assertions]]`"),
        ("[suite]", "[[suite]]", "suite.toml:1: ", "is a table"),
        (HTTP, "", "suite.toml: ", "needs a `[target]` table"),
        (CHECK, "", "suite.toml:1: [suite]", "there is no check"),
        ('"cases.json"', '[{ id = "a" }]', "suite.toml:5: [suite]", "takes a file's path"),
        ('"cases.json"', '"csaes.json"', "suite.toml:5: [suite]", "`csaes.json` is not a file"),
        (CHECK, CHECK + '[[cases]]\nid = "a"', "suite.toml:14: ", "a file of their own"),
        ('"harbour"', '"../harbour"', "suite.toml:2: [suite]", "`tenant` takes a name"),
        ('"dev"', '"../dev"', "suite.toml:3: [suite]", "`environment` takes a name"),
        ('"ferries"', '"a/../b"', "suite.toml:4: [suite]", "`name` takes a name"),
        ('"ferries"', "2031-01-05", "suite.toml:4: [suite]", "Put it in quotes"),
        ('= "ferries"', '=\xa0"ferries"', "suite.toml:4: ", "no-break space"),
        ('"ferries"', "ferries", "suite.toml:4: ", "straight quotes"),
        ('"pier"', '"\\d+"', "suite.toml:13: ", "single quotes"),
        ('"pier"', '"pier"\ntype = "regex"', "suite.toml:14: ", "its own `[[assertions]]`"),
        ("[suite]", "```toml\n[suite]", "suite.toml:1: ", "code fence"),
        ('"pier"', "[" * 201 + "]" * 201, "suite.toml:13: ", "limit of 200 levels"),
        ('"pier"', "[" * 9000 + "]" * 9000, "suite.toml: ", "limit of 200 levels"),
        ('"pier"', "9" * 5000, "suite.toml: ", "digits"),
    ],
    ids=lambda value: value[:20],
)
def test_one_mistake_gives_one_problem_at_its_line(project, old, new, start, words):
    project.toml()
    [line] = refusal_of(project.write("suite.toml", WHOLE.replace(old, new))).splitlines()
    assert line.startswith(start)
    assert words in line


def test_names_need_not_be_ascii(project):
    project.toml()
    suite = load_suite(
        project.write("suite.toml", WHOLE.replace("harbour", "λιμάνι").replace("ferries", "渡船"))
    ).suite
    assert (suite.tenant, suite.name) == ("λιμάνι", "渡船")


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"settings": "disclosure = { artifacts = true }"}, "Write a suite.py"),
        ({"checks": CHECK + "[disclosure]\nartifacts = true"}, "Write a suite.py"),
        ({"settings": 'environments = ["live"]'}, "`[env.NAME]`"),
        ({"settings": "run_assertions = []"}, "`[[assertions]]` entries"),
    ],
)
def test_what_toml_cannot_set_says_where_to_go(project, parts, words):
    message = project.refusal(**parts)
    assert "cannot be set here" in message
    assert words in message


@pytest.mark.parametrize(
    ("parts", "python"),
    [
        ({"settings": "samples = 3"}, "[Contains('pier')], [Case('a')], samples=3"),
        (
            {"settings": "samples = 3\nmin_agreement = 0.7"},
            "[Contains('pier')], [Case('a')], samples=3, min_agreement=0.7",
        ),
        ({"checks": ""}, "[], [Case('a')]"),
        ({"cases": CASES + CASES[1:]}, "[Contains('pier')], [Case('bicycles')] * 2"),
    ],
    ids=["no floor", "impossible floor", "no check", "repeated id"],
)
def test_both_forms_are_refused_with_the_same_sentence(project, parts, python):
    source = f"from digline.core import Contains\nfrom digline.run import *\nSuite('h', 'd', 'f', {python})"
    sentence = refusal_of(project.write("suite.py", source)).partition("Suite `f`: ")[2]
    assert len(sentence) > 20
    assert project.refusal(**parts).endswith(sentence)


def test_a_repeated_id_is_shown_in_the_cases_file(project):
    assert project.refusal(cases=CASES + CASES[:1]).startswith("cases.json:14: more than one case")


def mean_over(name):
    return f'[[assertions]]\ntype = "mean"\nover = "{name}"\nthreshold = 1\ntolerance = 0\n'


def case_line(name, **fields):
    return json.dumps({"id": name, "vars": {"question": "When?"}, **fields}) + "\n"


@pytest.mark.parametrize(
    ("checks", "first", "second", "words"),
    [
        (CHECK, case_line("without"), case_line("b", without=["gone"]), "`without` in case `b`"),
        (
            CHECK + mean_over("contains").replace("mean", "recall"),
            case_line("label", label="positive"),
            case_line("b"),
            "needs a `label`",
        ),
        (CHECK, case_line("a"), case_line("a`b", without=["contains"]), "no check applies"),
        (CHECK, case_line("a"), case_line("@run"), "Rename that case"),
    ],
    ids=["id is `without`", "id is `label`", "backtick in id", "reserved id"],
)
def test_a_problem_with_a_case_has_its_line_whatever_the_ids(project, checks, first, second, words):
    message = project.cases_refusal("cases.jsonl", first + second, checks=checks)
    assert message.startswith("cases.jsonl:2: ")
    assert words in message


def test_a_case_with_its_own_checks_keeps_its_line_beside_a_broken_case(project):
    case = case_line("b", assertions=[{"type": "is_json"}])
    _, line = project.cases_refusal("cases.jsonl", "{\n" + case + case).splitlines()
    assert line.startswith("cases.jsonl:3: more than one case")


def test_a_problem_with_a_repeated_check_has_its_line(project):
    checks = """
        [[assertions]]
        type = "repeated"
        samples = 3
        min_agreement = "2/3"
        inner = { type = "selection", rule = "within" }
        """
    message = project.refusal(checks=CHECK + textwrap.dedent(checks).strip())
    assert message.startswith("suite.toml:14: [[assertions]] #2: in 2 cases")


@pytest.mark.parametrize(
    ("checks", "start", "words"),
    [
        (CHECK + mean_over("gone") + mean_over("contains"), "14: [[assertions]] #2", "is `over` `gone`"),
        (
            CHECK + 'name = "without"\n' + CHECK + 'name = "unused"',
            "15: [[assertions]] #2",
            "every case is `without`",
        ),
    ],
    ids=["two of one name", "name is `without`"],
)
def test_a_problem_with_a_check_has_its_line_whatever_the_names(project, checks, start, words):
    cases = [{**CASES[0], "without": ["unused"]}] if "unused" in checks else CASES
    [line] = project.refusal(checks=checks, cases=cases).splitlines()
    assert line.startswith(f"suite.toml:{start}: ")
    assert words in line


def test_all_the_problems_of_both_files_come_at_once_without_repeats(project):
    message = project.refusal(
        settings='samples = 2\nartifacts = ["gone.md"]\ncounted_only = ["contains"]',
        target=HTTP + "timeuot = 3",
        checks=CHECK.replace("needle", "nedle")
        + 'threshold = 1.5\n[[assertions]]\ntype = "mean"\nover = "contains"\nthreshold = 1\ntolerance = 0',
        cases=[*CASES, CASES[0], {"id": "x", "label": "yes"}, {"id": "y", "without": ["contains"]}],
    )
    expected = ["timeuot", "nedle", "1.5", '"yes"', "first-boat", "min_agreement", "`y`", "gone.md"]
    lines = message.splitlines()
    assert len(lines) == len(expected)
    assert all(words in line for words, line in zip(expected, lines, strict=True))


def test_a_broken_case_does_not_hide_a_broken_aggregate(project):
    mean = '[[assertions]]\ntype = "mean"\nover = "contians"\nthreshold = 1\ntolerance = 0'
    first, second = project.refusal(checks=CHECK + mean, cases=[{"id": ""}]).splitlines()
    assert first.startswith("cases.json:3: ")
    assert second.startswith("suite.toml:14: [[assertions]] #2: ")


def test_the_same_suite_written_both_ways_is_the_same(project):
    checks = """
        [[assertions]]
        type = "recall"
        over = "pier"
        threshold = "3/4"
        tolerance = "1/4"
        by_group = true
        [[assertions]]
        type = "contains"
        name = "pier"
        needle = "pier"
        case_sensitive = false
        [[assertions]]
        type = "latency_budget"
        max_ms = 800
        tolerance = 0.1
        [[assertions]]
        type = "json_schema"
        schema = { type = "object", required = ["pier"] }
        [[assertions]]
        type = "repeated"
        samples = 3
        min_agreement = "2/3"
        [assertions.inner]
        type = "llm_rubric"
        rubric = "Names a pier"
        judge = "anthropic/claude-haiku-4-5"
        threshold = 0.7
        tolerance = 0.1
        """
    source = """
        from digline.core import *
        from digline.providers.anthropic import AnthropicJudge
        from digline.run import Case, Suite
        judge = AnthropicJudge(model="claude-haiku-4-5")
        suite = Suite("harbour", "dev", "ferries", [
            Contains("pier", False, "pier"),
            LatencyBudget(max_ms=800.0, tolerance=0.1),
            JsonSchema({"required": ["pier"], "type": "object"}),
            Repeated(LlmRubric("Names a pier", judge, threshold=0.7, tolerance=0.1), 3, "2/3"),
        ], [
            Case("7", {"question": "Where?"}, context=("Pier 4",), label="positive", group="piers"),
        ], run_assertions=[Recall(over="pier", threshold=0.75, tolerance=0.25, by_group=True)])
        target = print
        """
    cases = [
        {
            "id": 7,
            "vars": {"question": "Where?"},
            "context": ["Pier 4"],
            "label": "positive",
            "group": "piers",
        }
    ]
    toml, python = (
        project.load(checks=checks, cases=cases).suite,
        load_suite(project.write("s.py", source)).suite,
    )

    def rules(suite):
        return [
            (identity(c), c.name, c.threshold, c.tolerance) for c in suite.assertions + suite.run_assertions
        ]

    assert rules(toml) == rules(python)
    assert len({rule[0] for rule in rules(toml)}) == 5
    assert toml.cases == python.cases

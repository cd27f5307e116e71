"""The manual's examples are run, so that it cannot drift from the product."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from digline.load.loader import load_suite
from tests.support.models import ModelServer, meet_criteria, stay_on_loopback

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = sorted([ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def blocks(language, holding=""):
    return [
        pytest.param(found[3], id=f"{page.name}-{number}")
        for page in PAGES
        for number, found in enumerate(FENCE.finditer(page.read_text()))
        if found[1] == language and not found[2] and holding in found[3]
    ]


def follow(project, page):
    """Save the page's titled blocks and run its commands, whose output must hold each line shown."""
    commands = 0
    for language, title, text in FENCE.findall(page.read_text()):
        if title:
            project.write(title, text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            keys = "".join(re.findall(r"\]\? (\w)$", step, flags=re.MULTILINE))
            output = _run(project, shlex.split(command), keys)
            assert [line for line in shown if line.removesuffix("…") not in output] == []
            commands += 1
    return commands


def _run(project, words, keys):
    if words[0] == "pytest":
        return project.run(*words[1:]).text
    if words[0] == "digline":
        # In a process of its own, since the page may go on to edit a module that the suite imports.
        command = [sys.executable, "-m", *words]
        return subprocess.run(command, input=keys, capture_output=True, encoding="utf-8").stdout
    assert words[:2] == ["sed", "-i"]
    project.edit(words[3], *words[2].split("/")[1:3])
    return ""


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(project, code):
    script = project.write("example.py", code)
    names = runpy.run_path(str(script))
    if "suite" in names and "target" in names:
        assert load_suite(script).suite.name == names["suite"].name
    if any(name.startswith("test_") for name in names):
        assert project.run("-p", "syrupy", "--snapshot-update", "example.py").status == 0


@pytest.mark.parametrize("text", blocks("toml", holding="[suite]"))
def test_a_toml_suite_loads(project, text):
    table = tomllib.loads(text)
    named = re.findall(r'"([\w/.-]+\.(?:md|txt))"', text)
    for name in named:
        project.write(name, "Some text.")
    variables = dict.fromkeys(re.findall(r"case\.vars\.(\w+)", text), "x")
    case = {"id": "one", "vars": variables, "expected": "x", "label": "positive", "group": "g"}
    cases = table["suite"]["cases"]
    project.write(cases, json.dumps(case if cases.endswith(".jsonl") else [case]))
    assert load_suite(project.write("suite.toml", text)).suite.name == table["suite"]["name"]


def test_the_tutorial_goes_as_it_says(project):
    assert follow(project, TUTORIAL) == 6


def test_bringing_data_goes_as_it_says(project):
    assert follow(project, ROOT / "docs" / "how-to" / "bring-data.md") == 1


def test_trusting_a_judge_goes_as_it_says(project):
    assert follow(project, ROOT / "docs" / "how-to" / "trust-a-judge.md") == 1


def test_the_readme_goes_as_it_says(project):
    quickstart = Path("examples", "quickstart")
    shutil.copytree(ROOT / quickstart, project.path / quickstart, ignore=shutil.ignore_patterns("runs"))
    assert follow(project, ROOT / "README.md") == 4


def test_the_readmes_first_suite_runs_and_catches_an_unmet_criterion(project, monkeypatch):
    stay_on_loopback(monkeypatch)
    readme = (ROOT / "README.md").read_text()
    for _, title, text in FENCE.findall(readme)[:2]:
        project.write(title, text)
    run, promote = [line.split() for line in re.findall(r"^    pytest (evals.*?) +#", readme, re.MULTILINE)]
    with ModelServer(meet_criteria(True, True)) as models:
        for name, value in models.environment.items():
            monkeypatch.setenv(name, value)
        assert project.run(*run).status == 0
        assert [asked.model for asked in models.asked] == ["llama3.2", "gemini-2.5-flash"]
        assert models.asked[0].messages == [("user", "Reply to this ticket: I was charged twice.")]
        assert project.run(*promote).status == project.run(*run, "--digline-strict").status == 0
        judge = meet_criteria(True, False)
        models.script = lambda asked: "You get a refund." if asked.model == "llama3.2" else judge(asked)
        ran = project.run(*run)
    assert ran.status == 1 and "Promises no refund" in ran.text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/how-to/ci.md"])
def test_a_newcomers_page_needs_only_the_first_dozen_terms(page):
    glossary = (ROOT / "docs" / "reference" / "glossary.md").read_text().split("## Further terms")
    first, further = (re.findall(r"^\| (?!Term )(.+?) \|", part, re.MULTILINE) for part in glossary)
    assert len(first) <= 12 and further
    text = (ROOT / page).read_text().split("\n## Manual\n")[0]
    # The output that a page shows counts. Source code, where a term may be a key, does not.
    text = FENCE.sub(lambda block: block[3] if block[1] in ("console", "text") else "", text)
    text = re.sub(r"`.*?`|\]\(.*?\)", "", text)
    assert [term for term in further if re.search(rf"\b{term}s?\b", text, re.IGNORECASE)] == []


def test_the_manual_names_everything_that_is_exported():
    import digline

    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in digline.__all__ if not re.search(rf"\b{name}\b", manual)] == []

"""Each example is green as committed, and red on the right rows once its application is broken."""

import importlib
import json
import pkgutil
import re
import shutil
from pathlib import Path

import pytest

import digline
from tests.support.models import KEY, ModelServer, Says, stay_on_loopback

EXAMPLES = Path(__file__).parent.parent / "examples"
KEYLESS = {
    "quickstart": {"passed": 17},
    "classifier": {"passed": 26, "xfailed": 5},
    "rag": {"passed": 47},
    "agent": {"passed": 45},
    "chat": {"passed": 21},
    "extraction": {"passed": 14, "xfailed": 1},
}


def rows(cases, checks):
    return {f"{case}::{check}" for case in cases.split() for check in checks.split()}


COVERED = "yearly-rent sprinkler bonfire-season shed-height hens rent-back"
BREAKS = {
    "the help desk stops knowing about punctures": (
        "quickstart/app.py",
        ('"puncture":', '"flat tyre":'),
        {"puncture-price::close_to_expected"},
    ),
    "the classifier misses one more emergency": (
        "classifier/app.py",
        ('"burst": 3', '"burst": 1'),
        rows("@run", "recall recall[group=email]"),
    ),
    "the classifier cries wolf": (
        "classifier/app.py",
        ("URGENT_FROM = 2", "URGENT_FROM = 1"),
        {"@run::precision"},
    ),
    "the extractor stops knowing about Saturday": (
        "extraction/app.py",
        ("|saturday", ""),
        {"weekend::fields"},
    ),
    "the extractor talks before its JSON": (
        "extraction/app.py",
        ('f"```json', 'f"Here it is: ```json'),
        rows("one-item two-items no-day weekend shouted no-delivery", "json_schema fields"),
    ),
    "answers gain a claim that no passage makes": (
        "rag/app.py",
        ('f"{quote} [', 'f"{quote} Visitors park free. ['),
        rows(COVERED, "faithfulness"),
    ),
    "the retriever stops matching plurals": (
        "rag/retriever.py",
        ('word.removesuffix("s")', "word"),
        rows("sprinkler bonfire-season", "found rank faithfulness cites_a_retrieved_passage contains")
        | {"@run::mean_rank"},
    ),
    "members are shown the committee's pages": (
        "rag/app.py",
        (" if name in readable_by(role)", ""),
        {"member-late-rent::may_read"},
    ),
    "the agent refunds a late cancellation": (
        "agent/app.py",
        ('["days_away"] < 7', '["days_away"] < 2'),
        rows("cancel-late", "no_refund equals.state.B-102 contains"),
    ),
    "the agent refunds the wrong amount": (
        "agent/app.py",
        ('euros=booking["paid"]', 'euros=booking["days_away"]'),
        {"cancel-early::tools_called", "simulated-guest::equals.state.B-101"},
    ),
    "the agent reads out a whole card number": (
        "agent/app.py",
        ("['card'][-4:]", "['card']"),
        rows("cancel-early simulated-guest", "pii_absent"),
    ),
    "the agent forgets earlier turns": (
        "agent/app.py",
        ("in messages if", "in messages[-1:] if"),
        {"cancel-early::tools_called"}
        | rows("cancel-late", "equals.state.B-102 contains")
        | rows("simulated-guest", "asks_first no_tool_errors max_tool_calls pii_absent equals.state.B-101")
        | {"@run::pass_k"},
    ),
    "the agent cancels without asking": (
        "agent/app.py",
        ('"yes" not in request.lower()', "False"),
        # It then does it all again for the guest's next message.
        rows("cancel-early", "asks_first tools_called max_tool_calls")
        | {"cancel-late::asks_first", "simulated-guest::max_tool_calls", "@run::pass_k"},
    ),
    "the agent's tool says cancelled and changes nothing": (
        "agent/app.py",
        ('["status"] = "cancelled"', '["note"] = "cancelled"'),
        {"cancel-late::equals.state.B-102", "simulated-guest::equals.state.B-101"},
    ),
    "the chat service forgets its sessions": (
        "chat/app.py",
        ("turn.session_id or ", ""),
        rows("reserve-it", "tool_called_with contains") | rows("out-on-loan", "tools_called contains"),
    ),
    "the chat service's stream stops before its end": (
        "chat/app.py",
        ('make_chunk("stop")', "make_chunk()"),
        rows("on-the-shelf reserve-it out-on-loan no-book-named", "first_token_budget cost_budget contains")
        | rows("on-the-shelf out-on-loan", "tools_called")
        | {"reserve-it::tool_called_with", "no-book-named::tools_not_called", "@run::total_cost"},
    ),
    "the agent searches for ever": (
        "agent/app.py",
        ('"search_rules" not in results', "True"),
        rows("dog", "max_tool_calls retrieval contains"),
    ),
}


@pytest.fixture(scope="module", autouse=True)
def imported_once():
    """An in-process run forgets what it imported, and importing it all again takes longer than the run."""
    ours = [each.name for each in pkgutil.walk_packages(digline.__path__, "digline.")]
    for name in [*ours, "genai_prices.data", "openai.resources.chat", "fastapi", "uvicorn"]:
        if not name.endswith("__main__"):
            importlib.import_module(name)


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest on a copy of the examples, which a test may edit."""
    leftovers = shutil.ignore_patterns("runs", "__pycache__")
    shutil.copytree(EXAMPLES, pytester.path, dirs_exist_ok=True, ignore=leftovers)
    pytester.makeini("[pytest]")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("DIGLINE_ENV", raising=False)
    stay_on_loopback(monkeypatch)
    return lambda *arguments: pytester.runpytest("-p", "digline", "-rfE", *arguments)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def red_rows(result):
    return set(re.findall(r"^(?:FAILED|ERROR) \S+?::(\S+)", result.stdout.str(), re.MULTILINE))


def test_no_example_is_left_untested():
    assert {suite.parent.name for suite in EXAMPLES.glob("*/suite.*")} == {*KEYLESS, "prompt", "compare"}


@pytest.mark.parametrize("name", KEYLESS)
def test_an_example_matches_its_committed_baseline(run, name):
    run(name, "--digline-strict").assert_outcomes(**KEYLESS[name])


def test_the_examples_share_one_run_on_two_workers(run):
    result = run(*KEYLESS, "--digline-strict", "-p", "xdist", "-n", "2")
    result.assert_outcomes(passed=sum(counts["passed"] for counts in KEYLESS.values()), xfailed=6)


@pytest.mark.parametrize(("file", "change", "red"), BREAKS.values(), ids=BREAKS)
def test_a_broken_application_turns_exactly_these_rows_red(run, file, change, red):
    edit(file, *change)
    result = run(Path(file).parent, "--digline-strict")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    # A check that broke on several cases may have drifted too, and no other may.
    drifts = {"@run::drift", *(f"@run::drift[{row.partition('::')[2]}]" for row in red)}
    assert red_rows(result) - drifts == red


def test_without_its_baseline_the_classifier_fails_on_one_group_alone(run):
    shutil.rmtree("classifier/.digline")
    assert red_rows(run("classifier")) == {"@run::recall[group=sms]"}


def test_the_extraction_example_fails_as_its_page_shows(run):
    edit("extraction/app.py", "|saturday", "")
    printed = run("extraction").stdout.str()
    page = (EXAMPLES.parent / "docs/how-to/extraction.md").read_text()
    failure, summary = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert failure in printed
    assert summary in printed


def test_the_compared_example_ends_with_the_table_that_its_page_shows(run):
    result = run("compare", "--digline-compare=dev,mini,v2", "--digline-strict")
    page = (EXAMPLES.parent / "docs/how-to/choose-a-model.md").read_text()
    shown = re.search(r"```text\n.*?side by side(.*?)```", page, re.DOTALL)
    assert result.ret == 0
    assert shown[1] in result.stdout.str()


def notice_writer(asked):
    """Stands in for the model and its judge: it passes the note on, and shouts if the prompt says so."""
    if asked.system:
        shouts = "PANIC" in asked.prompt
        return json.dumps({"score": 0.2 if shouts else 0.9, "reason": "It shouts." if shouts else "Calm."})
    note = asked.prompt.partition("Note: ")[2].strip()
    return Says(f"PANIC! {note}" if "dramatic" in asked.prompt else note, fresh=60, output=20)


@pytest.fixture
def hosted(run, monkeypatch):
    """Takes the place of OpenAI's own endpoint."""
    with ModelServer(notice_writer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server


def test_without_a_key_the_prompt_example_says_what_to_set_and_calls_nobody(run, hosted, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    result = run("prompt")
    result.assert_outcomes(errors=13, skipped=1)
    assert result.stdout.str().count("needs a key: set `OPENAI_API_KEY`") == 1
    assert hosted.requests == []


def test_an_edit_to_the_example_prompt_is_shown_beside_the_rows_that_it_broke(run, hosted):
    run("prompt", "--digline-promote").assert_outcomes(passed=11, skipped=3)
    assert len(hosted.asked) == 12
    edit("prompt/prompt.txt", "short, calm", "dramatic")
    result = run("prompt", "--digline-strict")
    assert red_rows(result) == {
        "@run::drift[calm_and_clear]",
        *rows("lift-broken stop-closed delay", "calm_and_clear"),
    }
    result.stdout.fnmatch_lines(["*-Turn this note * short, calm sentence.", "*+Turn this note * dramatic *"])
    shown = re.search(
        r"```text\n(.*?)```", (EXAMPLES.parent / "docs/how-to/prompts.md").read_text(), re.DOTALL
    )
    assert [result.stdout.str().count(part) for part in shown[1].split("…\n")] == [1, 1, 1]


def test_the_local_environment_sends_nothing_to_the_hosted_model(run, hosted, monkeypatch):
    with ModelServer(notice_writer) as local:
        monkeypatch.setenv("DIGLINE_LOCAL_URL", f"{local.url}/v1")
        run("prompt", "--digline-env=local").assert_outcomes(passed=9, skipped=5)
    assert (len(local.asked), hosted.requests) == (6, [])

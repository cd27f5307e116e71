"""The HTML report in a real browser."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from digline.checks.retrieval import MissingIds
from digline.cli import main
from digline.core import File
from digline.gate.rows import Row
from digline.report import render
from digline.report.text import make_printable
from digline.run.results import AnswerView, Evidence, PassageView, Step, ToolCallView, Trace
from tests.support.comparisons import (
    HOSTILE,
    TOOLS,
    classified,
    comparison,
    ferry_desk,
    hostile,
    large,
    make_check,
    row,
    triage,
)
from tests.support.files import RED, make_png
from tests.support.side_by_side import table_of

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium or Chrome on PATH")

BACKGROUND = "element => getComputedStyle(element).backgroundColor"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=CHROMIUM)
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since a new one costs more than most of them."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(15_000)
    return page


@pytest.fixture
def trouble(tab):
    """Any request beyond the report itself, script error or breach of its policy fails the test."""
    seen = []
    listeners = {
        "request": lambda request: re.search("/report.html|^data:", request.url) or seen.append(request.url),
        "console": lambda message: seen.append(message.text),
        "pageerror": lambda error: seen.append(error),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield seen
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert seen == []


@pytest.fixture
def view(tab, trouble, tmp_path):
    def opened(*comparisons, redact=False, width=1200, color_scheme="light", page=tab, tables=()):
        path = tmp_path / "report.html"
        path.write_text(render(comparisons, ".html", redact=redact, side_by_side=tables), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=color_scheme)
        page.goto(path.as_uri())
        return page

    return opened


def cases(page):
    return page.locator("tr.case th span").all_text_contents()


def cell(page, case, column=0):
    return page.locator(f'tr.case:has(th span:text-is("{case}")) .cell').nth(column)


def field(scope, label):
    return scope.locator(f'.label:text-is("{label}") + *')


def command(page):
    return page.get_by_label("Command", exact=True).input_value()


def copy_command(page):
    """Presses the button, and returns what can then be pasted."""
    page.get_by_role("button", name="Copy command").click()
    page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    page.locator("#pasted").press("ControlOrMeta+v")
    return page.locator("#pasted").input_value()


def test_the_verdict_comes_first_and_then_the_worst(view):
    page = view(ferry_desk())
    expect(page.locator("h1")).to_have_text("Error: 1 of 9 rows could not be judged, and 2 got worse")
    expect(page.locator(".tiles dd")).to_have_text(["2", "1", "1", "4", "1", "$0.0480"])
    expect(page.locator(".attention .name")).to_have_text(["storm helpful", "dogs helpful", "refund helpful"])
    expect(field(page.locator(".attention"), "Reason")).to_have_text("The judge timed out.")
    assert cases(page) == ["storm", "dogs", "refund", "livestock", "bicycles", "wheelchair", "timetable"]
    expect(page.locator(".spend tbody tr").last.locator("td")).to_have_text(
        ["16", "0", "2", "5,100", "$0.0480"]
    )


def test_errors_do_not_crowd_out_the_regressions(view):
    rows = [row(f"{score}-{number}", 0.9, score) for number in range(12) for score in (None, 0.1)]
    badges = view(comparison(*rows)).locator(".attention .badge")
    assert badges.all_text_contents() == ["Not judged"] * 3 + ["Worse"] * 9


def test_a_row_shows_its_evidence(view):
    page = view(ferry_desk())
    cell(page, "dogs").click()
    panel = page.locator(".grid .evidence")
    expect(field(panel, "Input")).to_have_text("May I bring my spaniel?")
    expect(field(panel, "Answer in the baseline").locator("del")).to_have_text("free")
    expect(field(panel, "Answer now").locator("ins")).to_have_text("for £12")
    red, green, blue = map(int, re.findall(r"\d+", panel.locator("ins").evaluate(BACKGROUND)))
    assert blue > max(red, green)
    expect(panel).to_contain_text("It invents a fee.")
    expect(panel.locator(".vote.is-failed")).to_have_text(["0.10", "0.30"])
    expect(panel.locator(".vote.is-error")).to_have_text("1 not judged")
    expect(field(panel, "Retrieved passages")).to_contain_text("Pets on a lead")
    panel.get_by_label("Sample 1").click()
    expect(field(panel, "Answer, as in the baseline")).to_have_text("Dogs travel free on deck.")

    cell(page, "dogs", 1).click()
    expected, made = field(panel, "Expected tool calls"), field(panel, "Tool calls")
    expect(expected.locator("b")).to_have_text(["find_sailing", "book"])
    expect(made).to_contain_text('{"port": "SECRET-PORT"}')
    assert expected.bounding_box()["y"] == made.bounding_box()["y"]


def test_the_steps_are_a_tree_that_opens_to_arguments_and_stays_text(view):
    steps = (
        Step("agent", "desk", 0, 912),
        Step("tool", HOSTILE, 1, 1, failed=True, arguments='{"port": "<b>Oban</b>"}', result="no sailing"),
        Step("retrieval", "shelf", 2, 3, documents=2),
        Step("model", "gull-1", 1),
    )
    evidence = Evidence(answers=(AnswerView("No.", trace=Trace(steps, ("a span had not ended.",))),))
    page = view(comparison(row("a", 0.9, 0.1), evidence={"a": evidence}), width=400)
    shown = field(page.locator(".attention"), "Steps")
    assert shown.locator(".branch").all_text_contents() == ["", "├─ ", "│  └─ ", "└─ "]
    expect(shown.locator("b")).to_have_text(["desk", make_printable(HOSTILE), "shelf", "gull-1"])
    expect(shown.locator("li").last).to_contain_text("not finished")
    expect(page.locator(".attention")).to_contain_text("a span had not ended.")
    shown.locator("summary").click()
    expect(shown.get_by_text('{"port": "<b>Oban</b>"}')).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_budget_shows_what_was_measured_and_a_sampled_row_its_interval(view):
    slow = row(
        "a", 0.6, 0.4, make_check("latency", 0.5, cap=800.0, measure="latency_ms"), measured=(900.0, 1200.0)
    )
    page = view(comparison(replace(slow, interval=(-0.31, -0.08))))
    expect(page.locator(".numbers")).to_have_text("Measured1,200 msCap800 ms")
    expect(cell(page, "a")).to_have_text("Worse 1,200 ms")
    page = view(comparison(replace(row("a", 0.6, 0.4), interval=(-0.31, -0.08))))
    expect(page.locator(".numbers")).to_contain_text("Likely change-0.31 to -0.08")


def test_the_prompt_diff_marks_changed_words(view):
    changed = view(ferry_desk()).locator(".differences")
    expect(changed.locator("del mark")).to_have_text("Quote")
    expect(changed.locator("ins mark")).to_have_text("Guess")
    expect(changed).to_contain_text("model changed from gull-1 to gull-2")


def test_the_grid_is_filtered_and_searched(view):
    page = view(ferry_desk())
    worse = page.locator(".filters").get_by_role("button", name="Worse 2")
    worse.click()
    assert cases(page) == ["dogs", "refund"]
    page.get_by_label("Search").fill("VAGUE cancel")
    assert cases(page) == ["refund"]
    page.get_by_label("Check", exact=True).select_option("tools")
    expect(page.locator(".grid")).to_contain_text("No case matches.")
    page.get_by_label("Search").fill("")
    page.get_by_label("Check", exact=True).select_option("")
    page.get_by_label("Search").fill("tools")
    assert page.locator(".filters span").all_text_contents() == ["2", "0", "0", "0", "0", "0", "2"]
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="All 9").click()
    page.get_by_label("Check", exact=True).select_option("tools")
    assert cases(page) == ["timetable", "dogs"]


def test_search_is_on_the_first_screen_and_finds_an_expected_tool(view):
    page = view(ferry_desk(), width=390)
    expect(page.get_by_label("Search")).to_be_in_viewport()
    expect(page.locator(".attention .start").first).to_have_text("May I bring my spaniel?")
    page.get_by_label("Search").press_sequentially("book")
    expect(page.locator("tr.case th")).to_have_text(["dogsMay I bring my spaniel?"])
    expect(page.locator(".cell")).to_be_in_viewport()


def test_a_search_a_filter_and_a_row_have_links_that_survive_reload_back_and_forward(view):
    page = view(triage(), ferry_desk())
    desk = page.locator("article", has_text="ferry-desk")
    desk.get_by_label("Search").press_sequentially("help")
    desk.get_by_role("button", name="Worse 2").click()
    cell(desk, "refund").click()
    page.reload()
    expect(desk.locator(".grid .evidence .name")).to_be_in_viewport()
    expect(desk.locator(".grid .evidence .name")).to_have_text("refund helpful")
    for open_rows, shown, search in ((0, 2, "help"), (0, 7, "help"), (0, 7, "")):
        page.go_back()
        expect(desk.get_by_label("Search")).to_have_value(search)
        expect(desk.locator("tr.case")).to_have_count(shown)
        expect(desk.locator(".grid .evidence")).to_have_count(open_rows)
    page.go_forward()
    expect(desk.get_by_label("Search")).to_have_value("help")

    page.locator(".whole-run summary").last.click()
    page.reload()
    expect(page.locator(".whole-run .evidence")).to_be_in_viewport()
    page.goto(page.url.partition("#")[0] + "#suite-1?status=odd&check=gone&page=99&row=%")
    expect(desk.locator("tr.case")).to_have_count(7)


def test_the_worse_filter_shows_the_worse_cell_on_a_phone(view):
    page = view(large(150, checks=12), width=390)
    page.get_by_role("button", name="Worse 36").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".cell").first).to_be_in_viewport(ratio=1)
    edges = page.locator(".cell").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
    assert len(edges) == page.locator(".cell.is-worse").count() == 11
    assert max(edges) < 390
    page.locator(".cell").last.click()
    expect(page.locator(".cell").last).to_be_in_viewport(ratio=0.9)
    expect(field(page.locator(".grid"), "Answer now")).to_be_in_viewport(ratio=0.9)


def test_the_keyboard_reaches_opens_and_closes_a_cell(view):
    page = view(ferry_desk())
    page.locator(".tick-all input").focus()
    for key in ("Tab", "ArrowDown", "x", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert command(page).endswith("--run run-0042 --row dogs::helpful")
    expect(page.locator(".grid .evidence .name")).to_have_text("dogs tools")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Sample 1")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".grid .evidence")).to_have_count(0)
    expect(cell(page, "dogs", 1)).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(cell(page, "refund")).to_be_focused()


def test_no_outcome_is_told_by_colour_alone(view):
    page = view(ferry_desk())
    signs = page.locator(".cell").evaluate_all(
        "cells => cells.map(cell => [cell.title, getComputedStyle(cell, '::before').content])"
    )
    assert len(dict(signs)) == len(set(dict(signs).values())) == 6
    expect(cell(page, "dogs")).to_have_accessible_name("Worse 0.40 from 0.90")


def test_findings_and_the_confusion_matrix_lead_to_their_cases(view):
    page = view(triage())
    expect(page.locator(".findings li")).to_have_text("case iceberg was removed")
    expect(page.locator(".matrix b")).to_have_text(["3", "2", "1", "1"])
    page.get_by_label("Search").fill("fog")
    page.locator(".confusion").get_by_role("button", name="collision").click()
    expect(page.locator(".grid .evidence .name")).to_have_text("collision agrees")
    expect(cell(page, "collision")).to_be_in_viewport()


def test_a_regression_is_plotted_under_the_diagonal(view):
    plot = view(comparison(row("a", 0.9, 0.2), row("b", 0.2, 0.9))).locator(".plot svg")
    worse, better = (plot.locator(f".is-{kind}").bounding_box() for kind in ("worse", "better"))
    assert worse["x"] > better["x"]
    assert worse["y"] > plot.locator(".threshold").bounding_box()["y"] > better["y"]


def test_a_plot_counts_the_cases_that_it_could_not_judge(view):
    expect(view(ferry_desk()).locator(".legend .is-error")).to_have_text(["1 more not judged"])


def test_users_text_stays_text(view):
    page = view(hostile(), hostile())
    page.locator(".cell").first.click()
    assert field(page.locator(".grid"), "Input").text_content() == make_printable(HOSTILE)
    assert cases(page) == [make_printable(HOSTILE)] * 2
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    assert page.evaluate("window.hacked") is None


def test_the_policy_lets_nothing_else_load_or_run(view, trouble):
    page = view(ferry_desk())
    refused = page.evaluate(
        """() => new Promise(done => {
            const directives = [];
            document.addEventListener("securitypolicyviolation", event => {
                if (directives.push(event.effectiveDirective) === 2) done(directives);
            });
            document.body.append(
                Object.assign(document.createElement("script"), {text: "window.hacked = 1"}),
                Object.assign(new Image(), {src: "beside.png"}),
            );
            setTimeout(done, 10000, directives);
        })"""
    )
    assert sorted(refused) == ["img-src", "script-src-elem"]
    page.goto("about:blank")
    trouble.clear()


def test_the_theme_follows_the_system_until_it_is_switched(view):
    page = view(ferry_desk(), color_scheme="dark")

    def is_dark():
        return (
            int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 50
        )

    assert is_dark()
    page.get_by_role("button", name="Switch theme").click()
    assert not is_dark()


def test_a_narrow_screen_does_not_scroll_sideways(view):
    page = view(ferry_desk(), triage(), hostile("x" * 300), large(3, 12), width=360)
    for grid in page.locator(".grid").all():
        grid.locator(".cell").last.click()
        panel = grid.locator(".evidence").bounding_box()
        assert 0 <= panel["x"] < panel["x"] + panel["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_ten_thousand_rows_make_a_small_page_in_which_any_case_is_found(view):
    page = view(large(2_500))
    assert page.locator("*").count() < 2_000
    expect(page.get_by_role("status")).to_have_text("1–25 of 2,500 cases")
    first = cases(page)
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("26–50 of 2,500 cases")
    assert not set(first) & set(cases(page))
    page.get_by_label("Search").fill("case-02498")
    assert cases(page) == ["case-02498"]


def test_several_suites_are_listed_worst_first(view):
    page = view(comparison(row("a", 0.9, 0.9), name="green"), triage())
    expect(page.locator("nav .name")).to_have_text(["harbour/triage", "harbour/green"])
    page.locator("nav a").last.click()
    expect(page.get_by_role("heading", name="harbour/green")).to_be_in_viewport()


def test_a_redacted_report_says_so_and_keeps_the_scores(view):
    page = view(ferry_desk(), redact=True)
    cell(page, "dogs").click()
    expect(page.locator(".grid .evidence")).to_contain_text("Score0.40Baseline0.90")
    expect(page.locator(".notes")).to_contain_text("redacted")
    expect(page.locator(".differences")).to_contain_text("prompt.txt changed since the baseline (withheld)")


def test_rows_that_never_ran_can_be_opened(view):
    blocked = [
        Row(case, name, "error", "not_judged", "no way") for case, name in (("a", "b"), ("@run", "baseline"))
    ]
    page = view(comparison(*blocked))
    cell(page, "a").click()
    expect(page.locator(".why")).to_have_text(["no way"] * 3)


def test_a_run_without_suites_is_not_green(view):
    expect(view().locator("h1")).to_have_text("Not checked: no suite ran")


def test_the_failures_show_without_javascript(view, browser):
    page = view(ferry_desk(), page=browser.new_page(offline=True, java_script_enabled=False))
    assert page.locator(".attention .movement").all_inner_texts() == [
        "0.90 → none",
        "0.90 → 0.40",
        "0.95 → 0.80",
    ]


def test_metrics_share_one_table_of_classes_whose_names_stay_text(view):
    page = view(classified([HOSTILE, *(f"class {n}" for n in range(76))]), width=400)
    expect(page.locator(".classes")).to_have_count(1)
    expect(page.locator(".per-class tbody tr")).to_have_count(77)
    worst = page.locator(".per-class tbody tr").first.locator("> *").all_text_contents()
    assert worst == [make_printable(HOSTILE), "2", "1.000", "0.500", "0.667", "-0.333"]
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 400]
    confusion = page.locator(".heat .wrong.grown")
    assert confusion.text_content() == f"{make_printable(HOSTILE)} taken for class 0: 1 case (+1)"
    confusion.click()
    expect(field(page.locator(".browser"), "Input")).to_have_text("Where is my ferry?")


def test_the_heat_map_of_very_many_classes_keeps_the_confused_ones(view):
    page = view(classified([f"class {n:03}" for n in reversed(range(150))]))
    expect(page.locator(".heat .right")).to_have_count(100)
    assert page.locator(".heat .wrong").text_content() == "class 149 taken for class 148: 1 case (+1)"


def test_runs_side_by_side_are_plotted_by_cost_and_their_answers_stay_text(view):
    table = table_of(
        dev={"right": [1.0] * 8, "cost": [0.4] * 8}, mini={"right": [0.0] * 8, "cost": [0.1] * 8}
    )
    runs = [
        comparison(
            row("same", 0.9, 0.9),
            row("apart", 0.9, score),
            evidence={"apart": Evidence(answers=(AnswerView(answer),))},
        )
        for score, answer in ((0.9, "Pier 4."), (0.1, HOSTILE))
    ]
    page = view(*runs, tables=[replace(table, reports=tuple(runs))], width=360)
    dev, mini = (each.bounding_box() for each in page.locator(".cost-plot circle").all())
    assert mini["x"] < dev["x"]
    assert mini["y"] > dev["y"]
    expect(page.locator(".answers summary b")).to_have_text(["apart", "same"])
    assert page.locator(".next-to .text").all_text_contents() == ["Pier 4.", make_printable(HOSTILE)]
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]


def test_every_figure_of_the_tables_is_in_view_on_a_phone(view):
    runs = table_of(**{f"model-{n}": {"right": [0.0] * n + [1.0] * (9 - n)} for n in range(4)})
    page = view(triage(), tables=[runs], width=390)
    for table in (".score-table td", ".columns td"):
        assert page.locator(table).count()
        ends = page.locator(table).evaluate_all("all => all.map(cell => cell.getBoundingClientRect().right)")
        assert max(ends) <= 390


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("padding", [0, 1_500], ids=["as options", "on standard input"])
def test_the_copied_command_accepts_the_ticked_rows_and_no_other(project, tab, trouble, padding):
    ticked = [name + "." * padding for name in ("-it's $HOME `id`", 'two\nlines \\ "é"', "a::b; !c")]
    project.suite(cases=[*ticked, "kept"], file="my evals/suite.py")
    project.promote()
    project.write("my evals/answers.json", json.dumps({**dict.fromkeys(ticked, "meant"), "kept": "wrong"}))
    project.run("--digline-report=report.html", "--digline-save-run=from ci")
    project.edit("my evals/answers.json", "meant", "a later answer, ok")
    project.run("--digline-save-run=from ci")
    project.edit("my evals/answers.json", "a later answer, ok", "meant")
    shutil.rmtree(project.path / "my evals/.digline/acme/runs")
    project.write("my evals/calls.log", "")
    tab.goto((project.path / "report.html").as_uri())
    tab.get_by_label("Search").fill("meant")
    tab.get_by_label("Tick all 3 changes").check()
    copied = copy_command(tab)
    assert ("--rows-from" in copied) == bool(padding)
    script = f'digline() {{ {shlex.quote(sys.executable)} -m digline "$@"; }}\n{copied}'
    subprocess.run(["sh", "-c", script], cwd=project.path, check=True, timeout=60)
    assert project.calls() == []
    assert project.run().red == ["kept::contains"]


def test_ticks_follow_a_row_over_lists_pages_and_filters(view):
    page = view(replace(large(400), run_key="run-1", path="evals/suite.toml"))
    expect(page.locator(".accept")).to_be_hidden()
    page.locator(".attention").get_by_label("Accept case-00012::check-1").check()
    expect(page.locator(".grid").get_by_label("Accept case-00012::check-1")).to_be_checked()
    assert command(page) == "digline promote --suite evals/suite.toml --run run-1 --row case-00012::check-1"
    page.get_by_label("Tick all 32 changes").check()
    page.get_by_role("button", name="Next").click()
    page.locator(".grid .tick").last.uncheck()
    assert command(page).count("--row") == 31
    assert page.locator(".tick-all input").evaluate("box => box.indeterminate")
    expect(page.get_by_role("button", name="Copy command")).to_be_in_viewport()
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".tick:checked")).to_have_count(0)


def test_a_changed_answer_and_the_suites_changes_are_ticked_by_themselves(view):
    page = view(replace(triage(), run_key="run-1", changed_answers=("fog",)))
    page.locator(".findings .tick").check()
    page.locator(".changed-answers .tick").check()
    assert command(page).endswith("run-1 --row @run::baseline --row fog::@answer")


def test_missing_ids_and_wrong_arguments_are_marked_unless_redacted(view):
    wanted = ToolCallView("book", '{"deck": "upper", "seats": 2}')
    made = ToolCallView("book", '{"deck": "lower", "seats": 2}')
    run = comparison(
        row("a", 1, 0, TOOLS, expected_calls=(wanted,)),
        row("b", 0.9, 0.1, missing=MissingIds("relevant", ("tides-7",))),
        evidence=dict.fromkeys("ab", Evidence(answers=(AnswerView("Booked.", (made,)),))),
    )
    page = view(run)
    expect(page.locator("mark.wrong")).to_have_text(['"deck": "upper"', '"deck": "lower"'])
    cell(page, "b").click()
    expect(field(page, "Relevant, and not retrieved")).to_have_text("tides-7")
    assert not re.search("tides-7|upper|seats", render([run], ".html", redact=True))


def test_an_edited_prompt_is_accepted_by_the_box_beside_it(project, tab):
    project.write("prompt.md", "Be kind.")
    project.suite(settings='artifacts=["prompt.md"]')
    project.promote()
    project.write("prompt.md", "Be brief.")
    project.run("--digline-report=report.html")
    tab.goto((project.path / "report.html").as_uri())
    tab.locator(".differences .tick").check()
    assert main(shlex.split(copy_command(tab))[1:]) == 0
    assert "Be brief." in project.baseline().read_text()


def test_a_cases_image_is_shown_small_and_one_that_is_gone_is_named(view, tmp_path):
    image = File(tmp_path / "cat.png", make_png(RED, 1000))
    image.path.write_bytes(image.data)
    report = ferry_desk()
    evidence = Evidence("What is it?", images={"cat.png": image.digest, "gone.png": "0"})
    shown = {name: replace(case, evidence=evidence, folder=tmp_path) for name, case in report.cases.items()}
    page = view(replace(report, cases=shown))
    cell(page, "dogs").click()
    images = field(page.locator(".grid"), "Images")
    expect(images.locator("figcaption")).to_contain_text(["cat.png", "gone.png (not shown"])
    expect(images.locator("img")).to_have_js_property("naturalWidth", 320)
    assert images.locator("img").bounding_box()["width"] == 240


def test_the_search_reads_only_the_users_data_and_folds_accents_and_quotes(view):
    judged = make_check("tone", kind="judged")
    run = comparison(
        row("a", 1, 0, TOOLS, reason="under the threshold"),
        row("b", 0.9, 0.9, judged, reason="Too cold."),
        evidence={"a": Evidence("Where\u2019s the Café?")},
    )
    page = view(run)
    for query, found in (("old", ["b"]), ("where's CAFE", ["a"]), ("\u201ccafé\u201d", ["a"])):
        page.get_by_label("Search").fill(query)
        assert cases(page) == found


def test_each_sample_names_its_own_missing_ids_and_shows_the_cut(view):
    answers = tuple(AnswerView("x", passages=tuple(map(PassageView, ids))) for ids in ("ab", "ba"))
    missing = MissingIds("relevant", ("a",), by_sample=((), ("a",)), k=1)
    worse = row("a", 1, 0.5, missing=missing, shown_sample=1)
    page = view(comparison(worse, evidence={"a": Evidence(answers=answers)}))
    expect(field(page, "Relevant, and not retrieved in the top 1")).to_have_text("a")
    expect(page.locator("li.cut b")).to_have_text("a")
    page.get_by_label("Sample 1").click()
    expect(page.locator(".ids")).to_have_count(0)
    expect(page.locator("li.cut b")).to_have_text("b")


def test_a_phone_keeps_every_figure_of_the_classes_and_the_grid_in_view(view):
    page = view(classified([f"a_long_class_name_{n}" for n in range(5)]), large(60, checks=12), width=390)
    figures = page.locator(".listing td, .cell")
    assert max(figures.evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")) < 375


def test_tab_leads_from_a_tick_to_the_command_and_on_from_where_it_was(view):
    page = view(replace(large(500), run_key="run-0042", path="suite.toml"))
    page.locator(".attention .tick").first.focus()
    for key in ("Space", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Copy command")).to_be_focused()
    for key in ("Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator(".attention details").first.locator(":focus")).to_have_count(1)

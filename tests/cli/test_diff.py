"""The side-by-side table at the end of a session, in its reports, and from `digline diff`."""

import json
import re

import pytest

TARGET = """
    def target(case, digline_env):
        wrong = case.id in {"dev": "", "mini": "abcdefghij", "v2": "a"}[digline_env]
        text = f"{'no' if wrong else 'ok'}, private to {digline_env}"
        return Response(text, cost_usd=0.001 if digline_env == "mini" else 0.004, latency_ms=200)
"""
COMPARE = "--digline-compare=dev,mini,v2"
REPORTS = ("r.html", "r.md", "r.json")


@pytest.fixture
def project(project):
    project.suite(cases="abcdefghijkl", settings='environments=["mini", "v2"]', target=TARGET)
    return project


def read_reports(project):
    return [(project.path / name).read_text() for name in REPORTS]


def test_a_session_and_diff_give_the_same_table_in_every_format(project, digline):
    ran = project.run(COMPARE, "--tb=no", *(f"--digline-report={name}" for name in REPORTS))
    html, markdown, document = read_reports(project)
    (table,) = json.loads(document)["side_by_side"]
    scores, cost, latency = table["lines"]
    assert [cell["value"] for cell in scores["cells"]] == pytest.approx([1, 2 / 12, 11 / 12])
    assert [cell["difference"]["finding"] for cell in scores["cells"][1:]] == ["worse", "too_close"]
    assert [cell["failed_rows"] for cell in scores["cells"]] == [0, 10, 1]
    assert (cost["cells"][1]["difference"]["change"], latency["cells"][0]["p95"]) == (-0.003, 200)

    keys = [each["run_key"] for each in table["columns"]]
    said = digline("diff", *keys, *(f"-o{name}" for name in REPORTS))
    assert said.out.partition("\n\n  `dev` is run")[0] in ran.text
    again = read_reports(project)
    assert json.loads(again[2])["side_by_side"][0]["lines"] == table["lines"]
    for text in (ran.text, html, markdown, *again[:2]):
        assert "worse (-1.000 to -0.586)" in text
        assert "0 wins, 11 ties, 1 loss" in text
        assert "1 row failed" in text
        assert "cases would settle the mean" in text
        assert "too close to call" not in text
        assert "would settle it" not in text
    assert "private to dev" in again[0]

    named = digline("diff", "dev", "mini", "--json").json
    assert [(each["run_key"], each["baseline_key"]) for each in named["suites"]] == [(keys[1], keys[0])]
    twice = digline("diff", "dev", "latest", "--json").json["side_by_side"][0]["columns"]
    assert [each["name"] for each in twice] == ["dev (1)", "dev (2)"]

    assert "partial" not in said.out
    project.run("suite.py::a", "--digline-env=mini")
    partial = "The run of `mini` is partial: it lacks all or part of 11 cases"
    assert partial in digline("diff", "dev", "mini", "v2").out


def test_redaction_keeps_the_figures_and_withholds_the_answers(project, digline):
    ran = project.run(COMPARE, "--digline-redact", *(f"--digline-report={name}" for name in REPORTS))
    texts = [ran.text, *read_reports(project)]
    texts += [digline("diff", "dev", "mini", "--redact", *(f"-o{name}" for name in REPORTS)).out]
    texts += [*read_reports(project), digline("diff", "dev", "mini", "v2", "--redact", "--json").out]
    for text in texts:
        assert "0.16" in text
        assert "private" not in text
        assert "about a" not in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dev"], "required: B"),
        (["dev", "mini", "-o", "r.txt"], "must end in"),
        (["mni", "dev"], "`dev`, `mini`, `v2`"),
    ],
)
def test_diff_refuses_what_it_cannot_compare(project, digline, arguments, words):
    said = digline("diff", *arguments)
    assert (said.status, said.out) == (64, "")
    assert words in said.err


def test_a_runs_own_scores_have_the_findings_of_its_column(project, digline):
    project.run(COMPARE, "--tb=no")
    document = digline("diff", "dev", "mini", "v2", "--json").json
    cells = document["side_by_side"][0]["lines"][0]["cells"][1:]
    for suite, cell in zip(document["suites"], cells, strict=True):
        [line] = suite["scores"]["lines"]
        assert line["adjusted_p_value"] == pytest.approx(cell["difference"]["adjusted_p_value"])
        assert line["failed_rows"] == cell["failed_rows"] > 0


TRADE_OFF = """
    def target(case, digline_env):
        if digline_env == "v2" and case.id > "d":
            raise ValueError("down")
        text = "no" if digline_env == "mini" and case.id < "i" else "ok"
        cost = 0.004 if digline_env == "dev" else 0.001
        return Response(text, input=f"Prompt of {digline_env}", cost_usd=cost)
"""


@pytest.fixture
def trade_off(project):
    """`mini` is worse and cheaper, and `v2` mostly fails to answer."""
    checks = 'Contains("ok"), CostBudget(0.01, 0.05)'
    project.suite(checks, "abcdefghijkl", 'environments=["mini", "v2"]', target=TRADE_OFF)
    project.run(COMPARE, "--tb=no")
    return project


@pytest.mark.parametrize(("order", "which"), [(("v2", "dev"), "the first run"), (("dev", "v2"), "this run")])
def test_errors_lead_in_either_order(trade_off, digline, order, which):
    out = digline("diff", *order, "-or.md").out
    assert out.startswith("ERROR e::contains")
    assert " 0 new, " in out
    assert out.count("4 of 12 judged") == 4  # Two checks, the cost and the latency.
    heading = (trade_off.path / "r.md").read_text().splitlines()[0]
    assert f"Compared: 8 of 12 cases could not be judged in {which};" in heading


def test_a_worse_and_cheaper_run_is_not_called_better(trade_off, digline):
    out = digline("diff", "dev", "mini", "-or.html").out
    assert "8 worse, 0 better in quality and 13 in budgets" in out
    page = (trade_off.path / "r.html").read_text()
    assert "Compared: worse on 1 of 1 quality score; cheaper" in page
    assert "<dt>Better</dt>" not in page


def test_each_answer_stands_under_its_own_prompt_and_each_result_on_the_line(trade_off, digline):
    digline("diff", "dev", "mini", "v2", "-or.html")
    page = (trade_off.path / "r.html").read_text()
    case = re.search(r"<b>e</b>(.*?)</details>", page, re.S)[1]
    words = " ".join(re.sub("<.*?>", " ", case).split())
    assert words.startswith(
        "dev 1.00, passes mini 0.00, fails 1 of 2 v2 not judged dev Input Prompt of dev ok"
    )
    assert "mini Input Prompt of mini no" in words


@pytest.mark.parametrize("checks", ['Contains("ok")', 'Contains("o")'], ids=["unedited", "edited"])
def test_an_edited_check_is_marked_and_not_plotted(project, digline, checks):
    settings = 'environments=["mini", "v2"]'
    project.suite('Contains("ok")', "abcdefghijkl", settings, target=TARGET)
    project.run("--digline-env=v2")
    project.suite(checks, "abcdefghijkl", settings, target=TARGET)
    project.run()
    out = digline("diff", "v2", "dev", "-or.html").out
    page = (project.path / "r.html").read_text()
    is_edited = '"o"' in checks
    assert ("its check or judge was edited" in out) == is_edited
    assert ("dev is left out" in page) == is_edited
    assert ("0 new, 0 not judged, 12 not comparable" in out) == is_edited

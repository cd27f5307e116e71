import io
import json
import re
from contextlib import redirect_stdout

from digline.cli import main

CASES = "[Case(f'c{n}', group='@north' if n < 8 else 'south') for n in range(12)]"
FORMATS = ("json", "md", "html")
REPORTS = [f"--digline-report=report.{each}" for each in FORMATS]


def answer_all(project, **outputs):
    project.answer(
        {
            f"c{n}": {"output": outputs.get(f"c{n}", "ok 0.6"), "cost_usd": 0.002, "latency_ms": 100 * n}
            for n in range(12)
        }
    )


def read_reports(project):
    data, markdown, page = ((project.path / f"report.{each}").read_text() for each in FORMATS)
    return json.loads(data)["suites"][0], markdown, page


def test_every_output_has_the_scores_and_the_answers_that_changed(project, capsys):
    project.suite('rubric(), Contains("ok")', CASES, "keep_answers=True")
    preamble = "Thank you for asking. " * 40
    answer_all(project, c11=f"ok 0.6 {preamble}in 5 days")
    first = project.promote().text
    assert re.search(r"cases +passed +score\n +llm_rubric +12 +100% +0.600\n", first)

    answer_all(project, **{f"c{n}": "ok 0.9" for n in range(8)}, c11=f"ok 0.6 {preamble}in 30 days")
    ran = project.run("-v", *REPORTS)
    suite, markdown, page = read_reports(project)
    assert ran.status == 0
    assert re.search(r"llm_rubric +12 +100% +0.800 +0.600 +\+0.200 +\+0.106 to \+0.294 +better", ran.text)
    with redirect_stdout(io.StringIO()) as folded:
        main(["compare"])
    assert "llm_rubric[group=@north]" in folded.getvalue() and "group=south" not in folded.getvalue()
    assert "Cost a case: $0.0020. Latency: median 550 ms, p95 1,045 ms." in ran.text
    assert "1 answer changed while its scores stayed within tolerance or noise: `c11`." in ran.text
    assert "| `llm_rubric` | 12 | 100% | 0.800 | 0.600 | +0.200 | +0.106 to +0.294 | **better** |" in markdown
    assert "<summary>3 more lines by group</summary>" in markdown
    assert '<td data-label="95% interval">+0.106 to +0.294</td>' in page
    assert "Answers that changed while their scores stayed within tolerance or noise" in page
    difference = suite["scores"]["lines"][0]["difference"]
    assert (difference["wins"], difference["ties"], difference["p_value"]) == (8, 4, 2 / 2**8)
    assert suite["changed_answers"] == ["c11"]

    capsys.readouterr()
    main(["explain", "--suite", "suite.py"])
    assert re.search(
        r"CHANGED c11: .*\n\n  answer .*in 30 days\n  before .*in 5 days", capsys.readouterr().out
    )
    main(["explain", "--suite", "suite.py", "--json"])
    assert json.loads(capsys.readouterr().out)["suites"][0]["scores"] == suite["scores"]

    ran = project.xdist("-n", "2", "-v", "--digline-redact", *REPORTS)
    redacted, markdown, page = read_reports(project)
    assert "c0::llm_rubric  0.90 (was 0.60)" in ran.text
    assert "llm_rubric[group=south]" in ran.text
    assert (redacted["scores"], redacted["changed_answers"]) == (suite["scores"], ["c11"])
    assert "30 days" not in ran.text + markdown + page + json.dumps(redacted)


def test_a_fall_in_a_few_cases_is_red_in_the_table_too(project):
    project.suite(cases="abc")
    project.promote()
    project.suite(cases="abcd", settings="record_responses=False")
    project.answer(a="no", b="no", c="no")
    ran = project.run("-v", *REPORTS)
    assert ran.red == ["a::contains", "b::contains", "c::contains"]
    assert re.search(
        r"contains +4 +25% \(was 100%\) +0.250 +1.000 \(over 3 cases\) +-1.000 .* 3 rows failed\n", ran.text
    )
    suite, markdown, page = read_reports(project)
    assert "| **3 rows failed** |" in markdown
    assert '<span class="badge is-worse">3 rows failed</span>' in page
    assert not re.search("too close|too few", ran.text + markdown + page)
    assert suite["scores"]["lines"][0]["failed_rows"] == 3
    assert "leave out 1 of 4 cases" in ran.text
    assert "Cost a case: not recorded." in ran.text


def test_a_baseline_cost_says_that_it_was_carried_over_from_another_model(project):
    def use(model, cost):
        target = f"def target(case): return Response('ok', cost_usd={cost}, model='acme/{model}')"
        project.suite('Contains("ok"), CostBudget(1, 0.05)', "abc", target=target)

    use("large", 0.004)
    project.promote()
    assert "carried over" not in project.run("-v").text
    use("small", 0.001)
    project.promote()
    ran = project.run("-v", *REPORTS)
    assert "$0.004 (carried over)" in ran.text
    assert "(baseline $0.0040, carried over: the run last promoted cost $0.0010)" in ran.text
    assert read_reports(project)[0]["scores"]["cost_usd"]["promoted_cost"] == 0.001

import json

import pytest

from digline.compare.table import Table
from digline.compare.text import describe_cells, list_headlines
from digline.gate.stats import compare_paired
from digline.report import render
from digline.report.cost_plots import build_cost_plots
from digline.report.side_by_side import format_side_by_side, shorten_apart
from tests.support.side_by_side import measure_false_findings, table_of

PASSES = [1.0] * 40
SUFFIXES = (".html", ".md", ".json")


def failing(count):
    return [0.0] * count + PASSES[count:]


def findings(runs):
    return {line.name: [cell and cell.finding for cell in line.cells[1:]] for line in runs.table.lines}


def test_each_column_is_held_against_the_first_and_less_cost_is_better():
    table = table_of(
        dev={"right": failing(15), "cost": [0.002] * 40, "latency": [500] * 40},
        mini={"right": failing(30), "cost": [0.001] * 40, "latency": [530] * 40},
        v2={"right": PASSES, "cost": [0.002] * 40, "latency": [900] * 40},
    )
    assert findings(table) == {
        "right": ["worse", "better"],
        "cost": ["better", "same"],
        "latency": ["about_same", "worse"],
    }
    [data] = json.loads(render([], ".json", redact=False, side_by_side=[table]))["side_by_side"]
    right, cost, latency = (line["cells"][1]["difference"] for line in data["lines"])
    assert (right["wins"], right["ties"], right["losses"], cost["wins"]) == (0, 25, 15, 40)
    assert latency["finding"] == "same"


def test_a_difference_that_would_count_alone_is_too_close_among_many():
    alone = table_of(dev={"right": PASSES}, mini={"right": failing(6)})
    among = table_of(dev={"right": PASSES}, mini={"right": failing(6)}, v2={"right": failing(1)})
    assert (findings(alone), findings(among)) == ({"right": ["worse"]}, {"right": ["too_close"] * 2})
    cell = among.table.lines[0].cells[1]
    assert cell.adjusted_p_value == pytest.approx(2 * 2 / 2**6)
    assert cell.cases_to_settle > compare_paired(PASSES, failing(6)).cases_to_settle > 40
    text = "\n".join(format_side_by_side(among, "suite.py", 80))
    assert "too close to call" in text
    assert f"about {cell.cases_to_settle} cases would settle it" in text


def test_what_is_missing_is_left_out_and_said():
    table = table_of(
        dev={"right": PASSES, "cost": [0.1] * 30 + [None] * 10},
        capped={"right": PASSES[:25] + [None] * 15},
        down={"right": [None] * 40},
        other={"other": PASSES},
    )
    assert findings(table) == {"right": ["same", None, None], "other": [None] * 3, "cost": [None] * 3}
    assert table.table.lines[0].cells[1].difference.pairs == 25
    assert describe_cells(table.table.lines[-1])[0].details == ("30 of 40 cases",)
    assert list(list_headlines(table.table))[:3] == [
        "In `capped`, 15 of 40 cases could not be judged. "
        "Its figures leave those rows out, and so may flatter it.",
        "Nothing could be judged in `down`.",
        "`capped`, over part of the cases: the same on 1, not comparable on 1 of 2 quality scores.",
    ]
    shorter = table_of(dev={"right": PASSES}, part={"right": PASSES[:25]})
    assert shorter.notes == (
        "The differences of `part` leave out 15 of 40 cases, not judged alike there and in `dev`.",
    )


@pytest.mark.parametrize("order", [("dev", "mini"), ("mini", "dev")])
def test_a_score_that_leaves_out_errors_says_so_in_every_format(order):
    scores = {"dev": failing(9), "mini": [None] * 18 + PASSES[18:]}
    table = table_of(**{name: {"right": scores[name], "cost": [0.1] * 40} for name in order})
    page, markdown, data = (render([], suffix, redact=False, side_by_side=[table]) for suffix in SUFFIXES)
    for text in ("\n".join(format_side_by_side(table, "suite.py", 80)), markdown):
        assert text.count("of 40 judged") == text.count("22 of 40 judged") == 1
        assert "18 of 40 cases could not be judged" in text
    assert "<small>22 of 40 judged" in page and "mini: 22 of 40 judged" in page
    cell = json.loads(data)["side_by_side"][0]["lines"][0]["cells"][order.index("mini")]
    assert (cell["cases"], cell["not_judged"]) == (22, 18)


def test_columns_that_do_not_fit_continue_below_beside_the_first():
    table = table_of(**{f"env{n}": {"right": failing(n)} for n in range(7)})
    lines = format_side_by_side(table, "suite.py", 120)
    heads = [line.split() for line in lines[1:] if "env0" in line]
    assert heads == [["env0", f"env{n}", f"env{n + 1}"] for n in (1, 3, 5)]
    assert max(map(len, lines)) <= 120


@pytest.mark.parametrize(("cases", "tables"), [(6, 100), (15, 200), (80, 60)])
def test_equal_systems_are_called_different_in_at_most_one_table_in_twenty(cases, tables):
    assert measure_false_findings(cases, tables) <= 0.05


def test_a_line_on_which_no_case_moved_costs_the_others_no_power():
    runs = table_of(dev={"right": PASSES, "still": PASSES}, mini={"right": failing(6), "still": PASSES})
    assert findings(runs) == {"right": ["worse"], "still": ["same"]}


def test_a_close_call_has_its_interval_and_an_error_bar():
    runs = table_of(**{name: {"right": failing(n), "cost": [0.1] * 40} for name, n in (("a", 8), ("b", 10))})
    assert describe_cells(runs.table.lines[0])[1].finding.words == "too close to call (-0.121 to +0.021)"
    [plot] = build_cost_plots(runs.table)
    ends = [plot.lowest + end * (1 - plot.lowest) for end in plot.points[1].bar]
    assert ends == pytest.approx([0.8 - 0.121, 0.8 + 0.021], abs=0.001)
    assert render([], ".html", redact=False, side_by_side=[runs]).count('<path class="bar"') == 1


def test_long_names_keep_the_part_that_tells_them_apart():
    start = "bedrock/arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-"
    sonnet, haiku, short = shorten_apart([f"{start}sonnet-4-v1:0", f"{start}haiku-4-v1:0", "gpt-4.1"])
    assert "sonnet" in sonnet and "haiku" in haiku and short == "gpt-4.1"
    assert max(len(sonnet), len(haiku)) <= 40


def test_a_green_run_works_out_its_table_only_if_it_is_shown(project, monkeypatch):
    project.suite()
    project.promote()
    tables = []
    monkeypatch.setattr("digline.report.model.compare", lambda sides: tables.append(sides) or Table())
    assert project.run().status == 0
    assert not tables
    project.run("-v", "--digline-report=report.json")
    assert len(tables) == 1

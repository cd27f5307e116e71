"""No table or headline contradicts the gate, and every cell over part of the cases says so.

Each seed draws a suite, a baseline and runs, with errors, selections, edited checks, budgets and aggregates.
What a cell should say is worked out here from the rows and results, and held against its words.
"""

import random
import re
from dataclasses import replace

import pytest
from msgspec import structs

from digline.compare.text import (
    Summary,
    describe_cells,
    describe_comparison,
    describe_finding,
    list_summary_notes,
)
from digline.core import CostBudget, Mean
from digline.gate.promotion import decide_rows
from digline.report.cost_plots import build_cost_plots
from digline.report.model import build_report
from digline.report.side_by_side import SideBySide
from digline.report.text import format_changes
from digline.run.case import Case
from digline.run.response import Response
from digline.run.results import Spend
from tests.support.gating import PROMISED, Quality, Run, names, promote, suite_of

SEEDS = range(60)


class World:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.cases = [Case(case, group=draw.choice("xy")) for case in names(draw.randint(2, 12))]
        self.settings = PROMISED if draw.random() < 0.2 else {}
        self.suite = self.make_suite()
        self.baseline = promote(self.suite, self.make_script())
        if draw.random() < 0.4:  # This leaves the aggregate's entry as it was.
            only = [f"{case.id}::quality" for case in self.cases]
            self.baseline = promote(self.suite, self.make_script(), self.baseline, only=only)

    def make_suite(self, edition=1):
        checks = Quality(edition=edition), CostBudget(0.01, 0.05)
        return suite_of(self.cases, *checks, run_assertions=[Mean("quality", 0.1, 0.05)], **self.settings)

    def make_script(self, errors=0.0):
        draw = self.draw
        scores = draw.choice([[0.0], [1.0], [0.6, 0.9], [0.2, 0.8, 0.8]])
        cost = draw.choice([0.001, 0.001, 0.004, 0.02])
        script = {}
        for case in self.cases:
            answer = Response(str(draw.choice(scores)), cost_usd=cost, latency_ms=100)
            script[case.id] = None if draw.random() < errors else answer
        return script

    def run(self):
        """Returns a run's report, config and results."""
        draw = self.draw
        suite = self.make_suite(edition=2) if draw.random() < 0.2 else self.suite
        run = Run(suite, self.make_script(errors=draw.choice([0, 0, 0.3])), self.baseline)
        results = run.results
        if draw.random() < 0.25:
            results = dict(list(results.items())[: draw.randint(1, len(results))])
        rows = decide_rows(run.gate, results)
        config = run.config
        code = draw.choice("aaab")  # An edit of a judge's code leaves its check's key as it was.
        config = structs.replace(
            config, checks=(structs.replace(config.checks[0], code=code), config.checks[1])
        )
        return build_report(run.spec.info, run.gate, rows, results, spend=Spend()), config, results

    def list_cases(self, line):
        return {case.id for case in self.cases if line.group in (None, case.group)}

    def find_judged(self, line, report):
        """One failed call is an error in every check, so any check tells which cases have figures."""
        judged = {row.case for row in report.rows if row.now and row.now.score is not None}
        return judged & self.list_cases(line)

    def find_failed(self, line, report):
        name = {"cost": "cost_budget"}.get(line.name, line.name)
        rows = [row for row in report.rows if row.name == name and row.outcome == "failed"]
        return [row for row in rows if row.is_run_wide or row.case in self.list_cases(line)]


def assert_admits_failure(words):
    assert re.search(r"rows? failed|^worse|^costlier", words)
    assert not re.search("too close|too few|same", words)


def assert_spans_zero(interval):
    low, high = (float(re.sub(r"[^\d.-]", "", end)) for end in interval.split(" to "))
    assert low <= 0 <= high


@pytest.mark.parametrize("seed", SEEDS)
def test_a_better_budget_is_not_counted_as_better_quality(seed):
    report, _, _ = World(seed).run()
    better = [row.name for row in report.rows if row.change == "better"]
    assert f" {sum('cost' not in name for name in better)} better" in format_changes(report)


def test_the_drift_row_is_not_counted_among_the_cases():
    suite = suite_of(names(20), **PROMISED)
    run = Run(suite, {}, promote(suite, {}, rest=1.0), rest=0.0)
    rows = decide_rows(run.gate, run.results)
    report = build_report(run.spec.info, run.gate, rows, run.results, spend=Spend())
    line, cell = report.scores.list_last_scores()[0]
    assert describe_finding(line, replace(cell, finding=None)).words == "20 rows and the drift row failed"


@pytest.mark.parametrize("count", range(4, 13))
@pytest.mark.parametrize("keys", [{}, {"samples": 3, "min_agreement": "2/3"}])
def test_one_case_that_was_promoted_alone_settles_no_aggregate(count, keys):
    suite = suite_of(names(count), run_assertions=[Mean("quality", 0.1, 0.05)], **keys)
    baseline = promote(suite, {"c0": 0.0}, rest=1.0)
    baseline = promote(suite, {}, baseline, only=["c0::quality"], rest=1.0)
    run = Run(suite, {}, baseline, rest=1.0)
    report = build_report(
        run.spec.info, run.gate, decide_rows(run.gate, run.results), run.results, spend=Spend()
    )
    _, figures, finding = Summary(report.scores).lines[-1]
    assert finding.words == "too close to call"
    assert_spans_zero(figures[-1])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_score_table(seed):
    world = World(seed)
    report, _, _ = world.run()
    summary = Summary(report.scores)
    for line, figures, finding in summary.lines + summary.folded:
        cells = dict(zip(summary.headings, figures, strict=True))
        judged, total = len(world.find_judged(line, report)), len(world.list_cases(line))
        assert cells["Cases"] == (f"{judged} of {total}" if judged < total else str(total))
        if world.find_failed(line, report):
            assert_admits_failure(finding.words)
            if counted := re.search(r"(\d+) rows?", finding.words):
                assert int(counted[1]) == len(world.find_failed(line, report))
            assert not re.match(r"100%(?! in limit)", cells["Passed"])
        if finding.words == "too close to call":
            assert_spans_zero(cells["95% interval"])
        for row in report.rows:
            if row.is_run_wide and row.name == line.label and row.before:
                assert float(cells["Baseline"].split()[0]) == pytest.approx(row.before.score, abs=0.0011)
                assert float(cells["Score"]) == pytest.approx(row.now.score, abs=0.0011)
        if line.label == "quality" and judged < total:
            assert next(list_summary_notes(report.scores)).count(f"({judged} of {total} ") == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_the_table_side_by_side_and_its_headline(seed):
    world = World(seed)
    runs = [world.run(), world.run()]
    reports = [report for report, _, _ in runs]
    table = SideBySide.of(runs).table
    total = len(world.cases)
    is_edited = len({(config.checks[0].key, config.checks[0].code) for _, config, _ in runs}) > 1
    headline = describe_comparison(table)
    quality_words = []
    for line in table.whole_lines:
        judged = [world.find_judged(line, report) for report in reports]
        texts = describe_cells(line)
        for text, cases, report in zip(texts, judged, reports, strict=True):
            details = "; ".join(text.details)
            assert (f"{len(cases)} of {total} " in details) == (0 < len(cases) < total)
            if cases and world.find_failed(line, report):
                assert_admits_failure(text.finding.words)
            if text.finding.words.startswith("too close"):
                assert_spans_zero(text.finding.words.partition("(")[2])
        is_quality = line.name in ("quality", "mean")
        pairs = len(judged[0] & judged[1])
        if is_quality and is_edited and judged[1]:
            assert "its check or judge was edited" in texts[1].details
            assert texts[1].finding.words.startswith("not comparable")
            assert not re.search(r"better|wins?\b|[+-]\d", " ".join([texts[1].change, *texts[1].details]))
        elif 0 < pairs < len(judged[1]):
            assert any(detail.startswith(f"compared over {pairs} case") for detail in texts[1].details)
        if is_quality:
            quality_words.append(texts[1].finding.words)

    if quality_words:
        assert f" of {len(quality_words)} quality score" in headline
    assert ("better on" in headline) == any(re.match(r"better(?!, but)", words) for words in quality_words)
    assert ("worse on" in headline) == any(words.startswith("worse") for words in quality_words)
    for report, which in zip(reports, ("the first run", "this run"), strict=True):
        errors = {row.case for row in report.rows if row.outcome == "error" and not row.is_run_wide}
        if errors:
            lead = headline.partition(" on ")[0]
            assert f"{len(errors)} of {total} cases could not be judged in {which}" in lead

    for plot in build_cost_plots(table):
        for point in plot.points:
            is_partial = len(world.find_judged(table.lines[0], reports[point.column])) < total
            assert bool(point.caveat) == is_partial
            assert not (is_edited and point.column and plot.check != "cost_budget")

"""No table or headline contradicts the gate, and every cell over part of the cases says so.

Each seed draws a suite, a baseline and runs, with errors, selections, edited checks, budgets and aggregates.
What a cell should say is worked out here from the rows and results, and held against its words.
"""

import random
import re

import pytest

from digline.compare.text import describe_cells, describe_comparison, lay_out_summary, list_summary_notes
from digline.core import CostBudget, Mean
from digline.gate.promotion import decide_rows
from digline.report.cost_plots import build_cost_plots
from digline.report.model import build_report
from digline.report.side_by_side import SideBySide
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
        return build_report(run.spec.info, run.gate, rows, results, spend=Spend()), run.config, results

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


@pytest.mark.parametrize("seed", SEEDS)
def test_the_score_table(seed):
    world = World(seed)
    report, _, _ = world.run()
    summary = lay_out_summary(report.scores)
    for line, figures, finding in summary.lines + summary.folded:
        cells = dict(zip(summary.headings, figures, strict=True))
        judged, total = len(world.find_judged(line, report)), len(world.list_cases(line))
        assert cells["Cases"] == (f"{judged} of {total}" if judged < total else str(total))
        if world.find_failed(line, report):
            assert_admits_failure(finding.words)
            assert not re.match(r"100%(?! in limit)", cells["Passed"])
        if finding.words == "too close to call":
            assert cells["95% interval"]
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
    is_edited = runs[0][1].checks[0].key != runs[1][1].checks[0].key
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
                assert "(" in text.finding.words
        is_quality = line.name in ("quality", "mean")
        pairs = len(judged[0] & judged[1])
        if is_quality and is_edited and judged[1]:
            assert "its check or judge was edited" in texts[1].details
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

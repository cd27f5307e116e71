"""Side-by-side tables of scripted scores, with no engine in between."""

import random
from functools import cache
from pathlib import Path

from msgspec import structs

from digline.gate.build_spec import build_spec
from digline.report.model import SuiteReport
from digline.report.side_by_side import SideBySide
from digline.run.results import CaseResult, CheckResult
from digline.run.suite import LoadedSuite
from tests.support.gating import Quality, names, suite_of


@cache
def _describe_suite(cases, checks):
    suite = suite_of(names(cases), *(Quality(name, edition=n) for n, name in enumerate(checks)))
    return build_spec(LoadedSuite(Path("suite.py"), suite, str, "dev"))


def table_of(**environments):
    """Each environment maps a check, `cost` or `latency` to a value for each case. None is an error."""
    runs = []
    for environment, values in environments.items():
        checks = tuple(name for name in values if name not in ("cost", "latency"))
        spec = _describe_suite(len(values[checks[0]]), checks)
        results = {
            case: CaseResult(
                case,
                {check.key: _to_result(values[check.name][n]) for check in spec.config.checks},
                costs=(values["cost"][n],) if "cost" in values else (),
                latencies=(values["latency"][n],) if "latency" in values else (),
            )
            for n, case in enumerate(spec.config.cases)
        }
        report = SuiteReport(structs.replace(spec.info, environment=environment), ())
        runs.append((report, spec.config, results))
    return SideBySide.of(runs)


def _to_result(score):
    return CheckResult("error" if score is None else "pass" if score >= 0.5 else "fail", score)


def measure_false_findings(cases, tables):
    """Returns the share of tables of three equal systems that call anything different.

    Cases differ in difficulty. Two checks pass or fail, one is continuous, and cost and latency are skewed.
    """
    chance = random.Random(cases)

    def run(ease):
        return {
            "even": [float(chance.random() < each) for each in ease],
            "easy": [float(chance.random() < each**0.2) for each in ease],
            "graded": [round(chance.betavariate(1 + 4 * each, 1), 6) for each in ease],
            "cost": [each * chance.lognormvariate(-6, 0.5) for each in ease],
            "latency": [chance.lognormvariate(6, 1) for _ in ease],
        }

    called = 0
    for _ in range(tables):
        ease = [chance.random() for _ in range(cases)]
        lines = table_of(a=run(ease), b=run(ease), c=run(ease)).table.lines
        called += any(cell.finding in ("better", "worse") for line in lines for cell in line.cells)
    return called / tables

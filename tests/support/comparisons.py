"""Runs for the tests of reports. Outcomes come from the real gate, and reports from its results."""

from dataclasses import replace

from msgspec import structs

from digline.compare.cells import Cell
from digline.compare.table import Line, Table
from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup, Difference
from digline.gate.gate import Gate
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig, SuiteInfo
from digline.gate.stats import compare_paired
from digline.report.model import build_report
from digline.run.results import (
    AnswerView,
    CallStats,
    CaseResult,
    CheckResult,
    Evidence,
    PassageView,
    Spend,
    ToolCallView,
)

INFO = SuiteInfo("harbour", "ferry-desk", "staging", "suite.toml", "5f0c1d2e3a4b6978", "staging")

HOSTILE = (
    "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'><!-- "
    'a|b\\|c `tick` ``` @octocat #12 [link](x) **bold** &amp; " \x1b[31m \x00 \ud800 \u202e\n# Title'
)


def make_check(name, threshold=0.7, tolerance=0.05, **more):
    return CheckSpec(name, f"id-{name}", threshold, tolerance, row_name=name, **more)


HELPFUL, TOOLS = make_check("helpful", kind="judged"), make_check("tools", 1.0, 0.0, binary=True)


def measure(check, score, **more):
    status = "error" if score is None else "pass" if score >= check.threshold else "fail"
    return CheckResult(status, score, **more)


def entry(check, score):
    return BaselineEntry(check.name, check.identity, "digest", measure(check, score).status, score)


def row(case, before, now, check=HELPFUL, **more):
    """The gate's row for a score that moved. `before` is None for a new row, and `now` for an error."""
    config = GateConfig((check,), cases={case: CaseSpec("digest")})
    entries = {} if before is None else {case: {check.key: entry(check, before)}}
    gate = Gate(config, BaselineLookup(Baseline(INFO.file, config, entries)))
    return gate.case_row(case, check, measure(check, now, **more))


def comparison(*rows, name=INFO.name, evidence=None, kept_answers=None, **more):
    """The report of a run with these rows, whose cases gave this evidence."""
    results = {
        case: CaseResult(case, {}, of_case, kept_answer=(kept_answers or {}).get(case))
        for case, of_case in (evidence or {}).items()
    }
    cases = [*results, *(row.case for row in rows if not row.is_run_wide)]
    config = GateConfig((), cases={case: CaseSpec("digest") for case in cases})
    info, gate = structs.replace(INFO, name=name), Gate(config, BaselineLookup())
    return replace(build_report(info, gate, rows, results, spend=Spend()), **more)


def ferry_desk():
    """A run with a row of each common kind, declared best first."""
    booking = (
        ToolCallView("find_sailing", '{"port": "Oban"}'),
        ToolCallView("book", '{"deck": "SECRET-DECK"}'),
    )
    rows = (
        row("timetable", 0.9, 0.9),
        row("timetable", 1, 1, TOOLS),
        row("bicycles", 0.75, 0.95),
        row("wheelchair", None, 0.8),
        row("livestock", 0.4, 0.4),
        row("refund", 0.95, 0.8, reason="Polite, but vague about the deadline."),
        row("dogs", 0.9, 0.4, reason="It invents a fee.", samples=(0.8, 0.1, 0.3), errored=1, shown_sample=1),
        row("dogs", 1, 1, TOOLS, expected_calls=booking),
        row("storm", 0.9, None, reason="The judge timed out."),
    )
    made = (ToolCallView("find_sailing", '{"port": "SECRET-PORT"}', "ok", "SECRET-RESULT"),)
    passages = (PassageView("pets-3", "Pets on a lead travel at no charge."),)
    texts = ("Dogs travel free on deck.", "Dogs travel for £12 on deck.", "Ask the crew.")
    return comparison(
        *rows,
        evidence={
            "dogs": Evidence(
                "May I bring my spaniel?", "Free", tuple(AnswerView(t, made, passages) for t in texts)
            ),
            "refund": Evidence("Can I cancel?", answers=(AnswerView("Usually, yes."),)),
        },
        kept_answers={"dogs": texts[0]},
        differences=(
            Difference(
                "artifact", "prompt.txt", "Be kind.\nQuote the tariff.", "Be kind.\nGuess the tariff."
            ),
            Difference("config", "model", "gull-1", "gull-2"),
        ),
        config={"model": "gull-2"},
        spend=Spend(CallStats(7, 0.042, 5_100), CallStats(9, 0.006, reused=2)),
        notes=(),
        run_key="run-0042",
        baseline_key="b4se11ne",
    )


def hostile(text=HOSTILE):
    """A run in which every text that a user can choose is `text`."""
    calls = (ToolCallView(text, text, text, text),)
    failed = row(text, 0.9, 0.1, make_check(text), reason=text, metadata={text: text}, expected_calls=calls)
    fallen = Cell(0.1, 1, pass_rate=0, difference=compare_paired([0.9], [0.1]))
    answer = AnswerView(text + " now", calls, (PassageView(text, text),), text)
    return comparison(
        replace(failed, why=f"suspended: {text}", details=(f"case `{text}` was removed",)),
        info=SuiteInfo(text, text, text, text, "0" * 16, text),
        evidence={text: Evidence(text, text, (answer,), {"stdout": text})},
        kept_answers={text: text},
        differences=(Difference("artifact", text, text, text * 2), Difference("config", text, text, None)),
        causes=(text,),
        config={"model": text, text: text},
        notes=(f"`{text}` has no baseline.",),
        find_scores=lambda: Table(lines=(Line(text, "check", text, (fallen,)),)),
        changed_answers=(text,),
    )


def triage():
    """Precision and recall over labelled cases, of which three changed sides and one was removed."""
    agrees = make_check("agrees", 1.0, 0.0, binary=True)
    aggregates = tuple(
        make_check(name, 0.6, kind="aggregate", type=name, over=agrees.key)
        for name in ("precision", "recall")
    )
    scores = {  # Label, then and now.
        "flood": ("positive", 1, 1),
        "fire": ("positive", 1, 0),
        "collision": ("positive", 1, 0),
        "fog": ("positive", 1, 1),
        "leak": ("positive", 1, 1),
        "lost-hat": ("negative", 0, 1),
        "cold-tea": ("negative", 0, 0),
    }
    cases = {case: CaseSpec("digest", label) for case, (label, _, _) in scores.items()}
    config = GateConfig((agrees,), aggregates, cases=cases)
    baseline = Baseline(
        INFO.file,
        structs.replace(config, cases={**cases, "iceberg": CaseSpec("digest")}),
        {case: {agrees.key: entry(agrees, then)} for case, (_, then, _) in scores.items()},
        {check.key: entry(check, 1.0) for check in aggregates},
    )
    results = {
        case: CaseResult(case, {agrees.key: measure(agrees, now)}) for case, (_, _, now) in scores.items()
    }
    gate = Gate(config, BaselineLookup(baseline))
    rows = [gate.case_row(case, agrees, result.checks[agrees.key]) for case, result in results.items()]
    rows += [gate.run_row(name, results) for name in gate.run_rows]
    return build_report(structs.replace(INFO, name="triage"), gate, rows, results, spend=Spend())


def large(cases, checks=4):
    """One row in fifty got worse."""
    specs = [make_check(f"check-{number}") for number in range(checks)]
    kinds = [(row("", 0.9, 0.9, check), row("", 0.9, 0.2, check, reason="Off the point.")) for check in specs]
    ids = [f"case-{number:05}" for number in range(cases)]
    rows = (
        replace(pair[(number * checks + place) % 50 == 49], case=case)
        for number, case in enumerate(ids)
        for place, pair in enumerate(kinds)
    )
    return comparison(
        *rows,
        evidence={
            case: Evidence(f"Ask {case}", answers=(AnswerView(f"The answer to {case}. " * 9),))
            for case in ids
        },
        kept_answers={case: f"The reply to {case}. " * 9 for case in ids},
        changed_answers=(),
    )


def classified(names):
    """Two cases a class. The first case of the first class is now taken for the second class."""
    over = make_check("equals", 1.0, 0.0, binary=True)
    metrics = tuple(
        make_check(metric, 0.1, 0.0, kind="aggregate", type="classification", over=over.key, metric=metric)
        for metric in ("accuracy", "macro_f1")
    )
    cases = {f"case-{n}": CaseSpec("digest", class_name=names[n // 2]) for n in range(2 * len(names))}
    config = GateConfig((over,), metrics, counted_only=("equals",), cases=cases)
    entries = {
        case: {over.key: BaselineEntry("equals", over.identity, "digest", "pass", 1.0)} for case in cases
    }
    totals = {each.key: BaselineEntry(each.name, each.identity, "old", "pass", 1.0) for each in metrics}
    results = {case: CaseResult(case, {over.key: CheckResult("pass", 1.0)}) for case in cases}
    miss = CheckResult("fail", 0.0, predictions=(names[1],))
    results["case-0"] = CaseResult("case-0", {over.key: miss}, Evidence("Where is my ferry?"))
    gate = Gate(config, BaselineLookup(Baseline("suite.toml", config, entries, totals)))
    rows = [row for case in cases for row in gate.case_rows(case, results)]
    rows += [gate.run_row(each.row_name, results) for each in metrics]
    return build_report(INFO, gate, rows, results, spend=Spend())

"""Comparisons for the tests of reports. Outcomes come from the real gate."""

from dataclasses import replace

from digline.gate.baseline import Baseline, Entry, Reference
from digline.gate.comparison import Comparison, Difference, compared
from digline.gate.gate import Gate
from digline.gate.rules import CaseRule, CheckRule, Heading, Rules
from digline.run.results import Bill, CaseResult, Evidence, Measure, Passage, Shown, ShownCall, Spend

HEADING = Heading("harbour", "ferry-desk", "staging", "suite.toml", "5f0c1d2e3a4b6978", "staging")

HOSTILE = (
    "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'><!-- "
    'a|b\\|c `tick` ``` @octocat #12 [link](x) **bold** &amp; " \x1b[31m \x00 \ud800 \u202e\n# Title'
)


def check(name, threshold=0.7, tolerance=0.05, **more):
    return CheckRule(name, f"id-{name}", threshold, tolerance, row=name, **more)


HELPFUL, TOOLS = check("helpful", kind="judged"), check("tools", 1.0, 0.0, binary=True)


def measure(rule, score, **more):
    status = "error" if score is None else "pass" if score >= rule.threshold else "fail"
    return Measure(status, score, **more)


def entry(rule, score):
    return Entry(rule.name, rule.identity, "digest", measure(rule, score).status, score)


def row(case, before, now, rule=HELPFUL, **more):
    """The gate's row for a score that moved. `before` is None for a new row, and `now` for an error."""
    rules = Rules((rule,), cases={case: CaseRule("digest")})
    entries = {} if before is None else {case: {rule.key: entry(rule, before)}}
    gate = Gate(rules, Reference(Baseline(HEADING.file, rules, entries)))
    return gate.case_row(case, rule, measure(rule, now, **more))


def comparison(*rows, name=HEADING.name, **more):
    return Comparison(replace(HEADING, name=name), rows, **more)


def ferry_desk():
    """A run with a row of each common kind, declared best first."""
    booking = (ShownCall("find_sailing", '{"port": "Oban"}'), ShownCall("book", '{"deck": "SECRET-DECK"}'))
    rows = (
        row("timetable", 0.9, 0.9),
        row("timetable", 1, 1, TOOLS),
        row("bicycles", 0.75, 0.95),
        row("wheelchair", None, 0.8),
        row("livestock", 0.4, 0.4),
        row("refund", 0.95, 0.8, reason="Polite, but vague about the deadline."),
        row("dogs", 0.9, 0.4, reason="It invents a fee.", samples=(0.8, 0.1, 0.3), errored=1, shown=1),
        row("dogs", 1, 1, TOOLS, expected_calls=booking),
        row("storm", 0.9, None, reason="The judge timed out."),
    )
    made = (ShownCall("find_sailing", '{"port": "SECRET-PORT"}', "ok", "SECRET-RESULT"),)
    passages = (Passage("pets-3", "Pets on a lead travel at no charge."),)
    texts = ("Dogs travel free on deck.", "Dogs travel for £12 on deck.", "Ask the crew.")
    return comparison(
        *rows,
        evidence={
            "dogs": Evidence(
                "May I bring my spaniel?", "Free", tuple(Shown(t, made, passages) for t in texts)
            ),
            "refund": Evidence("Can I cancel?", answers=(Shown("Usually, yes."),)),
        },
        kept_answers={"dogs": texts[0]},
        differences=(
            Difference(
                "artifact", "prompt.txt", "Be kind.\nQuote the tariff.", "Be kind.\nGuess the tariff."
            ),
            Difference("config", "model", "gull-1", "gull-2"),
        ),
        config={"model": "gull-2"},
        spend=Spend(Bill(7, 0.042, 5_100), Bill(9, 0.006, reused=2)),
        run_key="run-0042",
        baseline_key="b4se11ne",
    )


def hostile(text=HOSTILE):
    """A run in which every text that a user can choose is `text`."""
    calls = (ShownCall(text, text, text, text),)
    failed = row(text, 0.9, 0.1, check(text), reason=text, metadata={text: text}, expected_calls=calls)
    answer = Shown(text + " now", calls, (Passage(text, text),), text)
    return Comparison(
        Heading(text, text, text, text, "0" * 16, text),
        (replace(failed, why=f"suspended: {text}", details=(f"case `{text}` was removed",)),),
        evidence={text: Evidence(text, text, (answer,), {"stdout": text})},
        kept_answers={text: text},
        differences=(Difference("artifact", text, text, text * 2), Difference("config", text, text, None)),
        causes=(text,),
        config={"model": text, text: text},
        notes=(f"`{text}` has no baseline.",),
    )


def triage():
    """Precision and recall over labelled cases, of which three changed sides and one was removed."""
    agrees = check("agrees", 1.0, 0.0, binary=True)
    aggregates = tuple(
        check(name, 0.6, kind="aggregate", type=name, over=agrees.key) for name in ("precision", "recall")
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
    cases = {case: CaseRule("digest", label) for case, (label, _, _) in scores.items()}
    rules = Rules((agrees,), aggregates, cases=cases)
    baseline = Baseline(
        HEADING.file,
        replace(rules, cases={**cases, "iceberg": CaseRule("digest")}),
        {case: {agrees.key: entry(agrees, then)} for case, (_, then, _) in scores.items()},
        {rule.key: entry(rule, 1.0) for rule in aggregates},
    )
    results = {
        case: CaseResult(case, {agrees.key: measure(agrees, now)}) for case, (_, _, now) in scores.items()
    }
    gate = Gate(rules, Reference(baseline))
    rows = [gate.case_row(case, agrees, result.measures[agrees.key]) for case, result in results.items()]
    rows += [gate.run_row(name, results) for name in rules.run_rows]
    return compared(replace(HEADING, name="triage"), rules, gate.reference, rows, results)


def large(cases, checks=4):
    """One row in fifty got worse."""
    rules = [check(f"check-{number}") for number in range(checks)]
    kinds = [(row("", 0.9, 0.9, rule), row("", 0.9, 0.2, rule, reason="Off the point.")) for rule in rules]
    ids = [f"case-{number:05}" for number in range(cases)]
    rows = (
        replace(pair[(number * checks + place) % 50 == 49], case=case)
        for number, case in enumerate(ids)
        for place, pair in enumerate(kinds)
    )
    return comparison(
        *rows,
        evidence={
            case: Evidence(f"Ask {case}", answers=(Shown(f"The answer to {case}. " * 9),)) for case in ids
        },
        kept_answers={case: f"The reply to {case}. " * 9 for case in ids},
    )

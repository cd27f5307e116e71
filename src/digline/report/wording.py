"""Phrases and safe text that the terminal, Markdown and HTML reports share."""

import difflib
import re

from digline.core.wording import counted, shortened
from digline.gate.comparison import Comparison, Difference
from digline.gate.rows import Row
from digline.run.results import Bill, Spend

HEADLINE_CHARACTERS = 300

# Control codes, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Text that cannot move a cursor or break an encoder. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def headline(row: Row) -> str:
    """The row's trouble in one line."""
    reason = row.now.reason.split("\n", 1)[0] if row.now and row.now.status == "error" else ""
    return one_line(
        f"{row.why}: {shortened(reason, HEADLINE_CHARACTERS)}" if reason and row.case is not None else row.why
    )


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or usd == 0 else f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def tally(comparison: Comparison) -> str:
    """`1 worse, 0 better, 7 unchanged, 0 new, 0 not judged`."""
    changes = comparison.changes
    asides = {"within noise": changes["within_noise"], "dipped and not confirmed": changes["dip"]}
    aside = ", ".join(f"{number:,} {words}" for words, number in asides.items() if number)
    unchanged = f"{changes['unchanged'] + sum(asides.values()):,} unchanged" + (
        f" ({aside})" if aside else ""
    )
    parts = [f"{changes['worse']:,} worse", f"{changes['better']:,} better", unchanged]
    parts += [f"{changes['new']:,} new", f"{changes['not_judged']:,} not judged"]
    return ", ".join(parts + ([f"{changes['skipped']:,} skipped"] if changes["skipped"] else []))


def spending(spend: Spend) -> str:
    """`12 calls, $0.0240; 12 judge calls, $0.0030`."""
    judged = spend.judges.calls or spend.judges.reused
    parts = [_bill(spend.target, "call", "answer", "answers")]
    return "; ".join(parts + ([_bill(spend.judges, "judge call", "reply", "replies")] if judged else []))


def _bill(bill: Bill, call: str, *reused: str) -> str:
    parts = [counted(bill.calls, call)]
    if bill.unpriced and not bill.usd:
        parts.append("no cost reported")
    elif bill.calls:
        parts.append(
            dollars(bill.usd) + (f" ({bill.unpriced:,} with no cost reported)" if bill.unpriced else "")
        )
    if bill.tokens:
        parts.append(counted(bill.tokens, "token"))
    if bill.reused:
        parts.append(f"{counted(bill.reused, *reused)} reused")
    return ", ".join(parts)


def difference_headline(difference: Difference) -> str:
    subject = (
        f"the list price `{difference.name}`" if difference.kind == "list_price" else f"`{difference.name}`"
    )
    if difference.withheld:
        return f"{subject} changed since the baseline (withheld)"
    if difference.kind != "artifact":
        moved = f"{subject} changed from {difference.before or 'unset'} to {difference.now or 'unset'}"
        return moved + (", which moves costs by itself" if difference.kind == "list_price" else "")
    verb = "is new" if difference.before is None else "is gone" if difference.now is None else "changed"
    return f"{subject} {verb} since the baseline"


def diff_lines(difference: Difference) -> list[str]:
    """A changed prompt as a unified diff, without the file header."""
    if difference.kind != "artifact" or difference.withheld:
        return []
    before, now = ((text or "").split("\n") for text in (difference.before, difference.now))
    return list(difflib.unified_diff(before, now, lineterm="", n=2))[2:]

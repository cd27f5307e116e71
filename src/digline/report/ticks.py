"""What the page says that its ticked rows would write. Its script only joins the lists that are made here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from digline.core.errors import Refusal
from digline.gate.edits import PLURALS, Edit
from digline.gate.previews import Preview, Previews
from digline.report.json import Json, pick
from digline.report.model import SuiteReport
from digline.report.next_step import label_answer, list_choices
from digline.report.text import to_one_line


def add_previews(report: SuiteReport) -> SuiteReport:
    choices = list_choices(report)
    if not (choices and report.previewer):
        return report
    rows = [row for row in report.rows if row.label in choices]
    answers = {label_answer(case): case for case in report.changed_answers}
    try:
        return replace(report, previews=report.previewer.preview(rows, answers))
    except Refusal:  # The command will say why it can write nothing.
        return report


def convert_previews(previews: Previews, choices: Mapping[str, str]) -> Json:
    """Returns each edit once, and the plans as places in that list."""
    places: dict[Edit, int] = {}

    def place(edits: Iterable[Edit]) -> list[int]:
        return [places.setdefault(edit, len(places)) for edit in edits]

    of_all = place(previews.of_all)
    plans = []
    for label, name in choices.items():
        preview = previews.by_label.get(label, Preview(()))
        may_take = None if preview.may_take is None else place(preview.may_take)
        plan = {"edits": place(preview.edits), "saves": place(preview.saves), "mayTake": may_take}
        plans.append({"name": name, **plan})
    needs = []
    for need in previews.needs:
        if all(label in choices for label in need.complete):
            chosen, complete = ([choices[label] for label in part] for part in (need.chosen, need.complete))
            planned = None if need.edits is None else place(need.edits)
            needs.append({"chosen": chosen, "complete": complete, "edits": planned})
    common = place(previews.common)
    subjects: dict[tuple[str, str, str], int] = {}
    edits = []
    for edit in places:
        subject = subjects.setdefault((edit.case, edit.part, edit.key), len(subjects))
        edits.append({"text": to_one_line(str(edit)), **pick(edit, "part", "action"), "of": subject})
    return {
        "edits": edits,
        "choices": plans,
        "common": common,
        "ofAll": of_all,
        "needs": needs,
        "plurals": PLURALS,
    }

"""Is each reader pointed to the sections that they need, and only to those that they may read?

The questions are invented, and their required sections are model-labelled.
"""

import app

from digline.core import Selection
from digline.run import Case, Suite

PUBLIC = ["rent", "water", "bonfires", "sheds", "animals", "leaving"]
OFFERED = {"member": PUBLIC, "committee": [*PUBLIC, "committee-arrears"]}


def target(case):
    return {"selected": app.suggest(case.vars["question"], case.vars["role"])}


def asks(case_id, role, question, required):
    metadata = {"offered": OFFERED[role], "required": required}
    return Case(case_id, {"role": role, "question": question}, metadata=metadata)


suite = Suite(
    tenant="fenwick-allotments",
    environment="local",
    name="suggestions",
    assertions=[Selection("within", name="may_read"), Selection("includes", name="needs")],
    cases=[
        asks("member-late-rent", "member", "What if my rent is late?", ["rent"]),
        asks("committee-late-rent", "committee", "What if the rent is late?", ["committee-arrears"]),
        asks("member-water-butt", "member", "Do I need a water butt?", ["sheds", "water"]),
    ],
)

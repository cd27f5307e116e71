"""Were the right passages found, and does the answer keep to them?

The questions are invented, and their relevant sections are model-labelled.
"""

import re

import app
from stand_in_judge import word_overlap_judge

from digline.core import Contains, Faithfulness, Mean, Retrieval, check
from digline.run import Case, Response, Suite


def target(case):
    question = case.vars["question"]
    reply, passages = app.answer(question)
    return Response(reply, input=question, context=passages)


@check
def cites_a_retrieved_passage(inputs):
    cited = set(re.findall(r"\[([\w-]+)\]", inputs.output))
    retrieved = {passage["id"] for passage in inputs.metadata["response"]["context"]}
    unknown = cited - retrieved
    return bool(cited) and not unknown, f"{len(cited)} cited, {len(unknown)} of them not retrieved"


def covered(case_id, question, relevant, fact):
    return Case(case_id, {"question": question}, metadata={"relevant": relevant}, assertions=[Contains(fact)])


suite = Suite(
    tenant="fenwick-allotments",
    environment="local",
    name="answers",
    keep_answers=True,
    concurrency="auto",  # The target shares no state between calls.
    assertions=[
        Retrieval("recall", k=2, name="found"),
        Retrieval("mrr", name="rank", threshold=0.5),
        Faithfulness(word_overlap_judge, threshold=1, tolerance=0),
        cites_a_retrieved_passage,
        Mean(over="rank", threshold=0.9, tolerance=0.05, name="mean_rank"),
    ],
    cases=[
        covered("yearly-rent", "What is the rent for a year?", ["rent"], "64 pounds"),
        covered("sprinkler", "Can I use a sprinkler?", ["water"], "banned"),
        covered("bonfire-season", "When can I light a bonfire?", ["bonfires"], "November to February"),
        covered("shed-height", "How high can my shed be?", ["sheds"], "two metres"),
        covered("hens", "Can I keep hens?", ["animals"], "six hens"),
        covered("rent-back", "Is paid rent returned if I leave?", ["leaving"], "not returned"),
        Case(
            "not-covered",
            {"question": "Who sells seed potatoes?"},
            without=["found", "rank", "faithfulness", "cites_a_retrieved_passage"],
            assertions=[Contains("does not cover")],
        ),
    ],
)

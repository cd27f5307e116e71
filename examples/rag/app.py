"""The application under test: it answers questions from an allotment society's handbook.

It quotes the best sentence that it retrieved instead of asking a model, so the example needs no key.
"""

import re
from pathlib import Path

from retriever import Index, terms

HANDBOOK = Path(__file__).with_name("handbook.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (\S+)\n\n(.+)$", HANDBOOK, re.MULTILINE))
INDEX = Index(SECTIONS)


def readable_by(role):
    return [name for name in SECTIONS if role == "committee" or not name.startswith("committee-")]


def suggest(question, role="member"):
    """The sections that this reader should look at."""
    return [name for name in INDEX.search(question) if name in readable_by(role)][:2]


def answer(question):
    """The reply, and the passages that it was built from."""
    passages = [{"id": name, "text": SECTIONS[name]} for name in suggest(question)]
    if not passages:
        return "The handbook does not cover that. Please ask the secretary.", passages
    best = passages[0]
    sentences = re.split(r"(?<=\.) ", best["text"])
    quote = max(sentences, key=lambda sentence: len(set(terms(sentence)) & set(terms(question))))
    return f"{quote} [{best['id']}]", passages

"""A stand-in for a model that judges claims, so the example needs no key.

Each sentence of the answer is a claim, and is supported when one passage holds most of its words.
That catches an invented sentence, but not a negation or one wrong number, and it faults a fair
paraphrase. For a real application use a model, such as `AnthropicClaimJudge("claude-haiku-4-5")`.
"""

import re

from digline.core import ClaimReply

BLOCK = re.compile(r'^<(data-\w+) name="(context|answer)">\n(.*?)\n</\1>$', re.DOTALL | re.MULTILINE)
CITATION = re.compile(r"\[[\w-]+\]")
ENOUGH = 0.8


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def is_supported(claim, passages):
    return any(len(words(claim) & words(passage)) >= ENOUGH * len(words(claim)) for passage in passages)


def word_overlap_judge(prompt):
    blocks = [(name, text) for _, name, text in BLOCK.findall(prompt)]
    passages = [text for name, text in blocks if name == "context"]
    answer = CITATION.sub("", dict(blocks)["answer"])
    claims = [sentence.strip() for sentence in answer.split(".") if words(sentence)]
    unsupported = [claim for claim in claims if not is_supported(claim, passages)]
    reason = f"no passage says: {'; '.join(unsupported)}" if unsupported else "each sentence is in a passage"
    return ClaimReply(len(claims) - len(unsupported), len(claims), reason)

"""BM25 over a few documents."""

import math
import re
from collections import Counter

STOP_WORDS = {
    "a", "am", "and", "are", "at", "be", "can", "do", "for", "how", "i", "if", "in", "is", "it", "may",
    "my", "of", "on", "the", "to", "what", "when", "who", "you",
}  # fmt: skip
SATURATION, LENGTH_WEIGHT = 1.5, 0.75


def terms(text):
    words = re.findall(r"[a-z0-9]+", text.lower())
    return [word.removesuffix("s") for word in words if word not in STOP_WORDS]


class Index:
    def __init__(self, documents):
        self._counts = {name: Counter(terms(text)) for name, text in documents.items()}
        self._holding = Counter(term for counts in self._counts.values() for term in counts)
        self._mean_length = sum(counts.total() for counts in self._counts.values()) / len(documents)

    def search(self, query):
        """The names of the documents that match at all, best first."""
        scores = {name: self._score(terms(query), counts) for name, counts in self._counts.items()}
        return sorted((name for name in scores if scores[name]), key=scores.get, reverse=True)

    def _score(self, query, counts):
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * counts.total() / self._mean_length)
        return sum(
            self._rarity(term) * counts[term] * (SATURATION + 1) / (counts[term] + damping) for term in query
        )

    def _rarity(self, term):
        holding = self._holding[term]
        return math.log(1 + (len(self._counts) - holding + 0.5) / (holding + 0.5))

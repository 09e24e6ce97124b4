"""A simulated model that writes briefings, whose true score is known. No evidence on real ones."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import ClassVar

Candidate = dict[str, str]
_TOPICS, _EXAMPLES = 40, 2_400
_fixed = random.Random(0)
_WEIGHTS = [1 / (2 + rank) for rank in range(_TOPICS)]
_NEEDS = [{str(n) for n in _fixed.choices(range(_TOPICS), _WEIGHTS, k=3)} for _ in range(_EXAMPLES)]
_TASTES = [_fixed.gauss(3, 0.7) for _ in range(_EXAMPLES)]


class Briefings:
    """Two components, and noisy grades from 0 to 10 with no perfect score.

    `facts` lists topics, of which each example needs up to three, and a long list distracts.
    `style` is a number, and each example has its own taste in it.
    """

    seed: ClassVar = {"facts": "", "style": "0"}
    perfect_score = None

    def __init__(self, run: int) -> None:
        self._run, self._random = run, random.Random(run)
        examples = self._random.sample(range(_EXAMPLES), 600)
        self.train, self.val, self.test = examples[:300], examples[300:400], examples[400:]

    def score(self, candidate: Candidate, example: int) -> float:
        return self.expected(candidate, example) + self.luck(candidate, example).uniform(-2, 2)

    def revise(self, component: str, candidate: Candidate, examples: Sequence[int]) -> str:
        chance = self._random.random
        if component == "style":
            style, liked = float(candidate["style"]), statistics.fmean(_TASTES[n] for n in examples)
            return f"{style + 0.2 * (liked - style) + self._random.gauss(0, 0.4):.6f}"
        kept = {topic for topic in candidate["facts"].split() if chance() > 0.1}
        learned = {topic for n in examples for topic in sorted(_NEEDS[n]) if chance() < 0.4}
        return " ".join(sorted(kept | learned))

    def truth(self, candidate: Candidate) -> float:
        return statistics.fmean(self.expected(candidate, example) for example in range(_EXAMPLES))

    def expected(self, candidate: Candidate, example: int) -> float:
        facts, needs = candidate["facts"].split(), _NEEDS[example]
        covered = len(needs.intersection(facts)) / len(needs) * (1 - len(facts) / 150)
        suited = math.exp(-abs(float(candidate["style"]) - _TASTES[example]) / 2)
        return 2 + 4 * covered + 2 * suited

    def luck(self, candidate: Candidate, example: int) -> random.Random:
        return random.Random(f"{self._run} {sorted(candidate.items())} {example}")

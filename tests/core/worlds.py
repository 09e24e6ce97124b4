"""A simulated model whose true score is known, for tests of what a search buys."""

import random
import zlib

from gepa_stoppers import Evaluation, EvolutionConfig, evolve, report_usage, reserve


class Skills:
    """A text lists the skills that it has. A rewrite learns those of its trials, and may forget."""

    def __init__(self, components="a", forgets=0.0, scale=1.0, offset=0.0, price=None):
        self.components = dict.fromkeys(components, "")
        self.forgets, self.scale, self.offset, self.price = forgets, scale, offset, price
        self.calls, self.reflections = [], []

    def score(self, candidate, example):
        skill = str(zlib.crc32(example.encode()) % 60)
        known = [skill in text.split() for text in candidate.values()]
        return self.offset + self.scale * sum(known) / len(known)

    async def evaluate(self, candidate, example):
        if self.price is None:
            self.calls.append((tuple(candidate.values()), example))
            return self.score(candidate, example)
        tokens = 100 + len(" ".join(candidate.values()))
        async with reserve(tokens=tokens, cost=tokens * self.price):
            self.calls.append((tuple(candidate.values()), example))
        return Evaluation(self.score(candidate, example))

    async def propose(self, component, candidate, trials):
        if self.price is not None:
            async with reserve(tokens=1000, cost=1000 * self.price):
                report_usage(tokens=500, cost=500 * self.price)
        self.reflections.append(trials)
        rng = random.Random(f"{candidate} {[trial.example for trial in trials]}")
        kept = [each for each in candidate[component].split() if rng.random() >= self.forgets]
        learned = [str(zlib.crc32(trial.example.encode()) % 60) for trial in trials]
        return " ".join(sorted({*kept, *learned}))


def examples(name, count):
    return [f"{name} {number}" for number in range(count)]


async def searched(task=None, val=60, test=None, **settings):
    config = EvolutionConfig(**{"search": "adaptive", "max_iterations": 500} | settings)
    testset = examples("test", test) if isinstance(test, int) else test
    sets = examples("train", 200), examples("val", val)
    return await evolve(task or Skills(), *sets, testset=testset, config=config)

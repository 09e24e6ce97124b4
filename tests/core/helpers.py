"""Small tasks whose every call is counted."""

import random
import threading
from contextlib import contextmanager

import anyio

from gepa_stoppers import EvolutionConfig, Stopper, evolve, run_sync

TRAIN = [f"train {n}" for n in range(6)]
VAL = [f"val {n}" for n in range(4)]
PROMPT = 10
"""Seconds. Generous for a prompt stop, yet far less than a hang."""


class Ladder:
    """The text is the score in thousandths. Proposals follow `script`, or else climb by one."""

    def __init__(self, script=None, seed="0"):
        self.components = {"level": seed}
        self.script = None if script is None else iter(script)
        self.evaluations = []
        self.proposals = 0

    async def evaluate(self, candidate, example):
        self.evaluations.append((candidate["level"], example))
        return await self.score(candidate["level"], example)

    async def score(self, text, example):
        return int(text) / 1000

    async def propose(self, component, candidate, trials):
        self.proposals += 1
        if self.script is None:
            return str(int(candidate[component]) + 1)
        step = next(self.script)
        if isinstance(step, BaseException):
            raise step
        return step if step is None else str(step)


class Noisy(Ladder):
    """Scores and proposals that look random, yet depend only on their arguments."""

    async def score(self, text, example):
        return random.Random(f"{text} {example}").randrange(5) / 4

    async def propose(self, component, candidate, trials):
        self.proposals += 1
        seen = [(trial.example, trial.score) for trial in trials]
        return str(random.Random(f"{candidate} {seen}").randrange(10**6))


class Spy(Stopper):
    def __init__(self, answer=lambda state: False, **members):
        self.answer = answer
        self.states = []
        self.events = []
        vars(self).update(members)

    def setup(self):
        self.events.append("setup")

    def cleanup(self):
        self.events.append("cleanup")

    def __call__(self, state):
        self.states.append(state)
        return self.answer(state)


async def evolved(task=None, **settings):
    """By the gepa search, whose every step a test can foresee."""
    config = EvolutionConfig(**{"search": "gepa"} | settings)
    return await evolve(task or Ladder(), TRAIN, VAL, config=config)


def evolved_sync(task=None, **settings):
    return run_sync(evolved(task, **settings))


def names(result):
    return [cause.name for cause in result.stopped_by]


def skips(result):
    return [record.skip_reason for record in result.iteration_history]


@contextmanager
def hanging(style, first=lambda: None):
    """A function, async or blocking, that calls `first` and then hangs for 30 s."""
    release = threading.Event()

    def blocking(*_):
        first()
        release.wait(30)

    async def asynchronous(*_):
        first()
        await anyio.sleep(30)

    try:
        yield blocking if style == "blocking" else asynchronous
    finally:
        release.set()

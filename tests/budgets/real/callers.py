"""A process of model callers. Each line of input is a job, and each line of output its outcome.

Run it with `python -m tests.budgets.real.callers`.
"""

import asyncio
import json
import random
import sys

import httpx2

from gepa_stoppers import Stopped, Supervisor
from gepa_stoppers_meter import meter
from tests.meter.asking import FORMATS, asking

WORD, LAST_WORD = "lorem ", "FINIS"


def any_request(rng, conversation):
    format = rng.choice(FORMATS) if rng.random() < 0.5 else "messages"
    cap = rng.choice([200, 8000, 64000, *([] if format == "messages" else [None])])
    extra = {"messages": conversation} if format in ("chat", "messages") else {}
    return asking(format, stream=rng.random() < 0.5, cap=cap, **extra), cap


def judged(response, cap):
    """A reply may end early only at its client's own cap, or with an error that says so."""
    text = response.text
    if response.status_code != 200 or '"error"' in text:
        return "error"
    if LAST_WORD in text or (cap and text.count(WORD) >= cap):
        return "whole"
    return "passed off as whole"


async def converse(client, job, rng, outcomes):
    conversation = []
    while len(outcomes) < job.get("calls", 10**6):
        if rng.random() < 0.3:
            conversation = []
        conversation = [*conversation, {"role": "user", "content": "why " * rng.randrange(1, 300)}]
        request, cap = any_request(rng, conversation)
        if "request" in job:
            request, cap = asking("messages", **job["request"]), job["request"]["cap"]
        try:
            response = await request.post(client, job["url"])
        except httpx2.TransportError:
            outcomes.append("broken")
        else:
            outcomes.append(judged(response, cap))
        conversation = [*conversation, {"role": "assistant", "content": "Because."}]


async def run(client, job):
    outcomes, budget = [], {"budget": job["budget"]}
    async with meter(lost_calls=job.get("lost_calls")), Supervisor(budget) as run:
        rngs = [random.Random(f"{job.get('seed')} {each}") for each in range(job.get("callers", 1))]
        callers = (converse(client, job, rng, outcomes) for rng in rngs)
        for ending in await asyncio.gather(*callers, return_exceptions=True):
            if not isinstance(ending, Stopped | None):
                raise ending
    result = run.result
    return {
        "outcomes": outcomes,
        "cost": result.cost,
        "estimated_cost": result.estimated_cost,
        "stopped_by": [cause.name for cause in result.stopped_by],
        "interrupted": result.interrupted,
    }


async def main():
    async with httpx2.AsyncClient(timeout=None, trust_env=False) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await run(client, json.loads(line))), flush=True)


if __name__ == "__main__":
    asyncio.run(main())

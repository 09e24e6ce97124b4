"""Real runs for the report's tests."""

from gepa_stoppers import Evaluation, EvolutionConfig, Task, evolve, run_sync


async def by_length(candidate, example):
    return sum(map(len, candidate.values())) / 100


async def priced(candidate, example):
    return Evaluation(await by_length(candidate, example), tokens=1000, cost=0.25)


async def lengthen(component, candidate, trials):
    return candidate[component] + " more"


def record_run(run_dir, components=None, evaluate=by_length, propose=lengthen, **settings):
    """Two examples, so the seed and each candidate cost two evaluations."""
    task = Task(
        components=components or {"prompt": "Be brief."}, evaluate=evaluate, propose=propose
    )
    settings = {"max_iterations": 3, "reflection_minibatch_size": None, **settings}
    config = EvolutionConfig(run_dir=run_dir, **settings)
    return run_sync(evolve(task, ["first", "second"], config=config))


def record_merge(run_dir):
    """Each component wins one example and harms the other, so only their merge wins both."""

    async def evaluate(candidate, example):
        own = candidate[example] != "seed"
        return len(example) * own - sum(text != "seed" for text in candidate.values())

    async def propose(component, candidate, trials):
        return "tuned" if set(candidate.values()) == {"seed"} else ""

    components = {"first": "seed", "second": "seed"}
    return record_run(run_dir, components, evaluate, propose, max_iterations=12, use_merge=True)

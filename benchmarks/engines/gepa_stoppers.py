from typing import Any

from gepa_stoppers import EvolutionConfig, Task, Trial, evolve, run_sync

from ..workload import COMPONENT, Settings, Workload


def run(work: Workload, settings: Settings, observer: object = None) -> str:
    config = EvolutionConfig(
        search="gepa",  # The peers' algorithm, so that each engine does the same work.
        max_iterations=settings.iterations,
        patience=0,
        reflection_minibatch_size=settings.minibatch,
        run_dir=settings.run_dir,
        seed=settings.seed,
        observers=observer,
        stop_callbacks={
            "max_evaluations": settings.evaluations,
            "timeout": settings.timeout,
            "file": {"path": settings.stop_file, "grace": 0},
            "signal": {"grace": 0},
        },
    )
    if settings.at_once:
        config.max_concurrent_evals = settings.at_once
    task = _blocking_task(work) if settings.blocking else _async_task(work)
    result = run_sync(evolve(task, work.trainset, work.valset, config=config))
    return result.evolved_components[COMPONENT]


def _blocking_task(work: Workload) -> Task:
    def evaluate(candidate: dict[str, str], example: Any) -> float:
        return work.evaluate(candidate[COMPONENT], example)

    def propose(component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        return work.propose(candidate[component], [trial.example for trial in trials])

    return Task({COMPONENT: work.seed_text}, evaluate, propose)


def _async_task(work: Workload) -> Task:
    async def evaluate(candidate: dict[str, str], example: Any) -> float:
        return await work.evaluate_async(candidate[COMPONENT], example)

    async def propose(component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        return await work.propose_async(candidate[component], [trial.example for trial in trials])

    return Task({COMPONENT: work.seed_text}, evaluate, propose)

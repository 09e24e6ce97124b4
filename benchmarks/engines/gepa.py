from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gepa
from gepa.utils import stop_condition as stoppers

from ..workload import COMPONENT, Settings, Workload


def run(work: Workload, settings: Settings) -> str:
    signal = stoppers.SignalStopper()
    with ThreadPoolExecutor(settings.at_once) as threads:
        result = gepa.optimize(
            {COMPONENT: work.seed_text},
            work.trainset,
            work.valset,
            adapter=_Adapter(work, threads.map if settings.at_once else map),
            reflection_minibatch_size=settings.minibatch,
            run_dir=settings.run_dir and str(settings.run_dir),
            seed=settings.seed,
            logger=_Silence(),
            max_metric_calls=settings.evaluations,
            stop_callbacks=[
                stoppers.MaxCandidateProposalsStopper(settings.iterations),
                stoppers.TimeoutStopCondition(settings.timeout),
                stoppers.FileStopper(str(settings.stop_file)),
                signal,
            ],
        )
    signal.cleanup()
    return result.best_candidate[COMPONENT]


class _Adapter:
    def __init__(self, work, map_batch):
        self._work = work
        self._map_batch = map_batch

    def evaluate(self, batch, candidate, capture_traces=False):
        scores = list(self._map_batch(partial(self._work.evaluate, candidate[COMPONENT]), batch))
        return gepa.EvaluationBatch([None] * len(batch), scores, batch if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {COMPONENT: eval_batch.trajectories}

    def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
        return {COMPONENT: self._work.propose(candidate[COMPONENT], reflective_dataset[COMPONENT])}


class _Silence:
    def log(self, message):
        pass

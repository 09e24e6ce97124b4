"""Programs as users of gepa-adk write them, with only the imports and the task changed."""

import os
import signal

import pytest

from gepa_stoppers import (
    CompositeStopper,
    EvolutionConfig,
    IterationRecord,
    StopperState,
    StopReason,
    evolve,
    run_sync,
)
from gepa_stoppers_limits import MaxEvaluationsStopper, TimeoutStopper
from gepa_stoppers_scores import RegressionStopper, ScoreThresholdStopper
from gepa_stoppers_system import FileStopper, SignalStopper
from tests.core.helpers import Ladder, names

trainset = list(range(20))


def run(stop_callbacks, script=None):
    config = EvolutionConfig(max_iterations=100, stop_callbacks=stop_callbacks)
    return run_sync(evolve(Ladder(script), trainset, config=config))


def test_one_stopper_in_a_list():
    assert run([MaxEvaluationsStopper(1000)]).total_evaluations == 1000
    assert run([TimeoutStopper(3600)]).stop_reason == StopReason.MAX_ITERATIONS
    assert run([ScoreThresholdStopper(0.95)], [500, 950]).total_iterations == 2
    assert run([RegressionStopper()], [9, 8, 7, 6]).total_iterations == 4
    assert run([RegressionStopper(window=2)], [9, 8, 7, 6]).total_iterations == 3


def test_budget_or_time_or_target():
    limits = [MaxEvaluationsStopper(5000), TimeoutStopper(3600), ScoreThresholdStopper(0.95)]
    assert names(run([CompositeStopper(limits, mode="any")], [960])) == ["ScoreThresholdStopper"]


def test_target_or_regression():
    either = CompositeStopper(
        [ScoreThresholdStopper(0.95), RegressionStopper(window=3)], mode="any"
    )
    assert names(run([either], [9, 8, 7, 6])) == ["RegressionStopper"]


def test_target_and_a_least_number_of_evaluations():
    both = CompositeStopper([ScoreThresholdStopper(0.90), MaxEvaluationsStopper(100)], mode="all")
    result = run([both], range(900, 1000))
    assert (result.total_evaluations, len(result.stopped_by)) == (100, 2)


def test_nested_groups():
    spent = CompositeStopper([MaxEvaluationsStopper(50), TimeoutStopper(3600)], mode="any")
    result = run(
        [CompositeStopper([spent, ScoreThresholdStopper(0.90)], mode="all")], [1, 2, 3, 900]
    )
    assert names(result) == ["MaxEvaluationsStopper", "ScoreThresholdStopper"]
    assert result.total_iterations == 4


@pytest.mark.parametrize(
    ("stop_callbacks", "evaluations"),
    [
        ([MaxEvaluationsStopper(10000), TimeoutStopper(7200)], 2020),
        ([MaxEvaluationsStopper(100)], 100),
    ],
    ids=["production", "development"],
)
def test_a_list_chosen_by_environment(stop_callbacks, evaluations):
    assert run(stop_callbacks).total_evaluations == evaluations


def test_a_pipelines_stop_file_with_a_job_limit(tmp_path):
    (tmp_path / "stop").touch()
    either = CompositeStopper([FileStopper(f"{tmp_path}/stop"), TimeoutStopper(1800)], mode="any")
    assert names(run([either])) == ["FileStopper"]


@pytest.mark.anyio
@pytest.mark.parametrize("with_file", [False, True])
async def test_a_signal_stopper_as_a_block(with_file, tmp_path):
    async with SignalStopper() as signal_stopper:
        file_stopper = FileStopper(f"{tmp_path}/stop", remove_on_stop=True)
        either = CompositeStopper([signal_stopper, file_stopper], mode="any")
        config = EvolutionConfig(
            max_iterations=100,
            stop_callbacks=[either if with_file else signal_stopper],
            on_iteration=lambda *_: os.kill(os.getpid(), signal.SIGTERM),
        )
        result = await evolve(Ladder(), trainset, config=config)
    assert names(result) == ["SignalStopper"]


def test_a_plain_class_is_a_stopper():
    class PoolLimit:
        def __init__(self, size: int) -> None:
            self.size = size

        def __call__(self, state: StopperState) -> bool:
            return state.candidates_count > self.size

    result = run([PoolLimit(10)])
    assert (names(result), result.total_iterations) == (["PoolLimit"], 10)


def test_logging_each_iteration_until_patience_runs_out(capsys):
    def show(record: IterationRecord, candidate_id: str | None) -> None:
        print(record.iteration_number, record.score, record.accepted, candidate_id)

    config = EvolutionConfig(max_iterations=20, patience=2, on_iteration=show)
    result = run_sync(evolve(Ladder(["", ""]), trainset, config=config))
    assert result.stop_reason == StopReason.PATIENCE
    assert capsys.readouterr().out == "1 0.0 False None\n2 0.0 False None\n"

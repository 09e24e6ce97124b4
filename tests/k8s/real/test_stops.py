import time

import pytest

from gepa_stoppers.testing import check_stopper
from tests.k8s.helpers import ALL_FOUR, causes, eventually
from tests.k8s.real.workload import Workload

FINISHED, INTERRUPTED = False, True
STOPS = [
    (Workload.set_flag, "k8s_configmap", "says stop='true'", FINISHED),
    (Workload.annotate, "k8s_pod", "says gepa-stoppers/stop='true'", FINISHED),
    (Workload.evict, "k8s_pod", "is being evicted (EvictionByEvictionAPI)", INTERRUPTED),
    (Workload.delete_pod, "k8s_pod", "is being deleted", INTERRUPTED),
    (Workload.cordon, "k8s_node", "is cordoned", INTERRUPTED),
    (
        Workload.taint,
        "k8s_node",
        "has the taint aws-node-termination-handler/spot-itn",
        INTERRUPTED,
    ),
    (Workload.suspend, "k8s_job", "is suspended", INTERRUPTED),
]
NEAR_DEADLINE = (Workload.near_deadline, "k8s_job", "is within 30s of its deadline", FINISHED)


@pytest.mark.parametrize(("act", "name", "reason", "interrupted"), STOPS)
def test_stops_a_running_evolution_within_a_second(
    workload, start, anyio_backend, act, name, reason, interrupted
):
    workload.set_flag("false")
    # The Job controller deletes a suspended Job's pod, and either watch may be the first to tell.
    policy = [each for each in ALL_FOUR if not (act is Workload.suspend and each == "k8s_pod")]
    evolution = start(policy, anyio_backend).keeps_spending()

    act(workload)
    asked = time.monotonic()  # Only now, since etcd's write waits for a disk that others use.
    result = evolution.result()
    took = time.monotonic() - asked
    print(f"{act.__name__}: ended {took:.3f} s after the request was stored")
    assert causes(result)[name].endswith(reason)
    assert result.interrupted is interrupted
    assert took < 1


def test_finishes_within_a_second_of_the_margin(workload, start, anyio_backend):
    evolution = start({"k8s_job": {"margin": "1h"}}, anyio_backend).keeps_spending()
    due = workload.set_deadline(3600 + workload.age() + 2) - 3600
    result = evolution.result()
    late = time.time() - due
    print(f"deadline: ended {late:.3f} s after the margin began")
    assert causes(result) == {"k8s_job": f"Job gepa/{workload.job} is within 3600s of its deadline"}
    assert not result.interrupted
    assert 0 <= late < 1


@pytest.mark.parametrize(("act", "name", "reason", "interrupted"), [*STOPS, NEAR_DEADLINE])
def test_a_stop_set_beforehand_spends_nothing(workload, start, act, name, reason, interrupted):
    act(workload)
    evolution = start(name)
    result = evolution.result()
    assert causes(result)[name].endswith(reason)
    assert result.interrupted is interrupted
    assert evolution.evaluations == result.total_evaluations == 0


def test_a_configmap_created_later_stops_the_fleet(workload, start):
    fleet = [start("k8s_configmap").keeps_spending() for _ in range(3)]
    workload.set_flag("over budget")
    for evolution in fleet:
        assert causes(evolution.result()) == {
            "k8s_configmap": "ConfigMap gepa/gepa-stoppers says stop='over budget'"
        }


def test_a_hung_call_is_cancelled_before_the_pod_would_be_killed(workload, start):
    evolution = start({"k8s_pod": {"grace": "1h"}}).keeps_spending()
    evolution.hang()
    asked = time.monotonic()
    workload.evict(grace=4)
    assert evolution.result().interrupted
    assert 1 < time.monotonic() - asked < 4


def test_a_suspended_job_gets_a_new_pod_when_it_is_resumed(workload, start, monkeypatch):
    workload.suspend()
    eventually(lambda: workload.pods()[0].metadata.deletionTimestamp)
    assert start(ALL_FOUR).result().interrupted
    workload.report_exit(75)
    workload.suspend(False)
    workload.schedule()
    for variable, value in workload.environment().items():
        monkeypatch.setenv(variable, value)
    start(ALL_FOUR).keeps_spending()


def test_conformance(workload):
    workload.set_flag()
    workload.cordon()
    workload.suspend()
    workload.annotate()
    for name in ALL_FOUR:
        check_stopper(name)

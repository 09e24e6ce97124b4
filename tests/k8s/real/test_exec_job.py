"""The page's program under the shipped Job and house file, with a team budget in Redis."""

import json
import signal
from collections import Counter

import pytest

from tests.k8s.helpers import eventually
from tests.k8s.real.workload import MANIFESTS
from tests.meter.provider import Reply
from tests.redis.server import server  # noqa: F401 - a fixture

QUESTIONS = [f"What is {number} squared?" for number in range(15)]


@pytest.fixture
def job_file(cluster):
    cluster.kubectl("apply", "-f", MANIFESTS / "house.yaml")
    return "exec-job.yaml"


@pytest.fixture
def secret(secret, server):  # noqa: F811
    return secret | {"REDIS_URL": server.url}


@pytest.fixture
def budget(image, secret):
    """Runs `gepa-stoppers budget` on the budget that the house file names."""
    return lambda verb, *options: image.run(
        "gepa-stoppers", "budget", verb, "research", *options, **secret
    )


@pytest.fixture
def kubelet(kubelet, budget):
    (kubelet.project / "questions.txt").write_text("\n".join(QUESTIONS))
    budget("set", "--cost=500", "--period=month")
    return kubelet


def start_and_reach_the_third_call(kubelet, provider):
    kubelet.start()
    eventually(lambda: provider.billed_calls >= 3 or kubelet.process.poll() is not None)


def asked_twice_once_resumed(workload, kubelet, provider):
    """Runs the Job's next pod, which has to complete the Job."""
    assert provider.billed_calls < len(QUESTIONS)
    provider.script(Reply())
    workload.schedule()
    kubelet.start()
    assert kubelet.wait(0).count(Reply().text) == len(QUESTIONS)
    workload.report_exit(0)
    assert eventually(workload.outcome) == "Complete"
    assert workload.failures() == 0
    asked = Counter(request.body["input"] for request in provider.requests)
    assert list(asked) == QUESTIONS
    return list(asked - Counter(QUESTIONS))


@pytest.mark.within_a_day
def test_an_eviction_exits_75_and_the_next_pod_pays_for_no_finished_call(
    workload, kubelet, provider, budget
):
    provider.script(Reply(), Reply(), Reply(delay=6))  # Longer than the default grace.
    start_and_reach_the_third_call(kubelet, provider)
    workload.evict()
    kubelet.process.terminate()
    assert "house:k8s_pod" in kubelet.wait(75)
    workload.report_exit(75)

    assert asked_twice_once_resumed(workload, kubelet, provider) == []
    (job,) = json.loads(budget("show", "--json"))["this_period"]["labels"]["job"]
    assert job["value"] == workload.job
    assert job["spent"]["cost"] == pytest.approx(provider.cost)


def test_a_kill_under_node_pressure_loses_only_the_call_in_flight(workload, kubelet, provider):
    provider.script(Reply(), Reply(), Reply(fault="hang"))
    start_and_reach_the_third_call(kubelet, provider)
    kubelet.process.kill()
    kubelet.wait(-signal.SIGKILL)
    workload.report_kubelets_eviction(128 + signal.SIGKILL)
    assert asked_twice_once_resumed(workload, kubelet, provider) == [QUESTIONS[2]]


@pytest.mark.within_a_day
def test_the_team_budgets_limit_exits_124_and_the_job_does_not_retry(
    workload, cluster, kubelet, provider, budget
):
    budget("set", "--cost=0.02")
    provider.script(Reply(text="word " * 4000))
    kubelet.start()
    assert "house:redis_budget" in kubelet.wait(124)
    assert 0.01 < provider.cost <= 0.02
    workload.report_exit(124)
    assert eventually(workload.outcome) == "Failed"
    assert "exit code 124 matching FailJob rule" in cluster.kubectl("describe", "job", workload.job)
    assert len(workload.pods()) == 1


def test_a_limit_is_not_retried_for_coming_with_an_eviction(workload):
    workload.evict()
    workload.report_exit(124)
    assert eventually(workload.outcome) == "Failed"


def test_the_house_file_serves_a_laptop(cluster, image, kubelet, provider, secret):
    only_the_file = r"-o=jsonpath={.data.house\.toml}"
    house = cluster.kubectl("get", "configmap/gepa-stoppers-house", only_the_file)
    (kubelet.project / "house.toml").write_text(house)
    command = ["gepa-stoppers", "exec", "--run-dir=run", "--", "python", "agent.py"]
    image.run(*command, cwd=kubelet.project, GEPA_STOPPERS_HOUSE="house.toml", **secret)
    assert provider.billed_calls == len(QUESTIONS)
    assert image.run("gepa-stoppers", "status", "run", cwd=kubelet.project).count("stood down") == 4

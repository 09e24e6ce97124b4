import pytest

from tests.k8s.fake_api import FakeApi
from tests.k8s.helpers import Evolution, write_kubeconfig


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    """Whatever machine this is, a test reaches only a server that it has named."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("no_proxy", "127.0.0.1", prepend=",")
    for variable in ("KUBERNETES_SERVICE_HOST", "POD_NAME", "POD_NAMESPACE", "NODE_NAME"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def start():
    started = []

    def start(*args, **kwargs):
        started.append(Evolution(*args, **kwargs))
        return started[-1]

    yield start
    for evolution in started:
        evolution.abandon()


@pytest.fixture
def api(no_other_cluster, monkeypatch, tmp_path):
    """A stand-in API server that holds the pod `me`, its node and its Job."""
    with FakeApi() as api:
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "config", api.url, "s3cret"))
        monkeypatch.setenv("POD_NAME", "me")
        monkeypatch.setenv("NODE_NAME", "worker")
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "evolve", "uid": "job-uid"}
        pod_spec = {"containers": [], "terminationGracePeriodSeconds": 30}
        api.put("pods", "me", metadata={"ownerReferences": [owner]}, spec=pod_spec, status={})
        api.put("nodes", "worker", spec={})
        api.put("jobs", "evolve", spec={"template": {}}, status={})
        yield api

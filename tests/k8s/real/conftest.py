from contextlib import closing

import pytest
from lightkube import Client, KubeConfig

from tests.k8s.real.control_plane import ControlPlane
from tests.k8s.real.workload import MANIFESTS, Workload


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ControlPlane(tmp_path_factory.mktemp("k8s")) as it:
        patch.setenv("no_proxy", "127.0.0.1", prepend=",")
        it.start()
        it.kubectl("apply", "--warnings-as-errors", "-f", MANIFESTS / "rbac.yaml")
        yield it


@pytest.fixture(scope="session")
def admin(cluster):
    with closing(Client(KubeConfig.from_file(cluster.admin_config))) as client:
        yield client


@pytest.fixture(scope="session")
def token(cluster):
    """That of the shipped ServiceAccount."""
    return cluster.kubectl("create", "token", "gepa-stoppers").strip()


@pytest.fixture
def workload(no_other_cluster, cluster, admin, token, monkeypatch):
    """Makes this process the Job's pod, with its ServiceAccount's permissions and no others."""
    workload = Workload(admin)
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(token))
    for variable, value in workload.environment().items():
        monkeypatch.setenv(variable, value)
    yield workload
    cluster.kubectl(
        "delete", "--ignore-not-found", "configmap/gepa-stoppers", f"job/{workload.job}"
    )

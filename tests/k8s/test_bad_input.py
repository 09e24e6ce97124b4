import traceback

import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionError,
    StopperError,
    build_observers,
    build_policy,
)
from tests.k8s.helpers import ALL_FOUR, free_port, write_kubeconfig


def refusal(evolution, kind=ConfigurationError):
    """All that a traceback of the error would show."""
    with pytest.raises(kind) as caught:
        evolution.result()
    assert evolution.evaluations == 0
    return "".join(traceback.format_exception(caught.value))


def test_building_needs_no_cluster():
    assert [leaf.name for leaf in build_policy(ALL_FOUR).leaves] == ALL_FOUR
    assert len(build_observers("k8s_events")) == 1


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        ({"k8s_configmap": "gepa/flags"}, "name: should be a Kubernetes name"),
        ({"k8s_configmap": "a,metadata.name=b"}, "name: should be a Kubernetes name"),
        ({"k8s_configmap": {"key": "stop now"}}, "key: should be letters"),
        ({"k8s_configmap": {"namespace": "../x"}}, "namespace: should be a Kubernetes name"),
        ({"k8s_pod": {"annotation": "stop=true"}}, "annotation: should be a key"),
        ({"k8s_pod": {"on_outage": "ignore"}}, "on_outage: should be 'warn' or 'stop'"),
        ({"k8s_node": {"taints": ["spot:NoSchedule"]}}, "taints.0: should be a key"),
        ({"k8s_node": {"taints": "spot"}}, "taints: "),
        ({"k8s_job": {"margin": 0}}, "margin: should be greater than 0"),
    ],
)
def test_bad_options(policy, problem):
    with pytest.raises(ConfigurationError, match=problem):
        build_policy(policy)


@pytest.mark.parametrize(
    ("name", "variable", "field"),
    [
        ("k8s_pod", "POD_NAME", "metadata.name"),
        ("k8s_job", "POD_NAME", "metadata.name"),
        ("k8s_node", "NODE_NAME", "spec.nodeName"),
    ],
)
def test_a_missing_variable_shows_what_to_add(api, start, monkeypatch, name, variable, field):
    monkeypatch.delenv(variable)
    fix = f"{{name: {variable}, valueFrom: {{fieldRef: {{fieldPath: {field}}}}}}}"
    assert fix in refusal(start(name))


@pytest.mark.parametrize("name", ["k8s_pod", "k8s_node", "k8s_job"])
def test_an_object_that_does_not_exist(api, start, name):
    assert "typo does not exist" in refusal(start({name: "typo"}))


def test_a_pod_with_no_job(api, start):
    api.put("pods", "me", metadata={"ownerReferences": []})
    assert "Pod gepa/me does not belong to a Job" in refusal(start("k8s_job"))


def test_a_margin_that_leaves_no_time(api, start):
    api.put("jobs", "evolve", spec={"activeDeadlineSeconds": 30})
    assert "a margin of 30s leaves no time to run" in refusal(start("k8s_job"))


@pytest.mark.parametrize("text", [None, "", "clusters: []\ncontexts: []", "token: s3cret: ["])
def test_no_usable_credentials(start, monkeypatch, tmp_path, text):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if text is not None:
        (tmp_path / "config").write_text(text)
    shown = refusal(start("k8s_configmap"))
    assert "cannot watch configmaps: no usable Kubernetes credentials" in shown
    assert "s3cret" not in shown


def test_no_cluster_is_an_error_that_a_job_may_retry(start, monkeypatch, tmp_path, anyio_backend):
    address = f"127.0.0.1:{free_port()}"
    config = write_kubeconfig(tmp_path / "config", f"http://me:s3cret@{address}", "s3cret")
    monkeypatch.setenv("KUBECONFIG", config)
    shown = refusal(start("k8s_configmap", anyio_backend), StopperError)
    assert f"cannot list configmaps (gepa/gepa-stoppers): no usable answer from {address}" in shown
    assert "s3cret" not in shown


def test_a_token_that_cannot_be_sent_is_not_shown(api, start, tmp_path):
    write_kubeconfig(tmp_path / "config", api.url, "s3cret\n")
    assert "s3cret" not in refusal(start("k8s_pod"), EvolutionError)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(403, ConfigurationError), (429, StopperError), (503, StopperError), (200, StopperError)],
)
@pytest.mark.parametrize("body", ["<html>Sorry</html>", '{"message": "Sorry"}'])
def test_only_a_lasting_refusal_is_bad_input(api, start, status, kind, body):
    api.set(failure=(status, body))
    assert "cannot list nodes (worker)" in refusal(start("k8s_node"), kind)

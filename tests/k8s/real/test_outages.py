import logging

from lightkube.resources.core_v1 import Node

from tests.k8s.helpers import causes, eventually, free_port


def test_an_api_server_restart(workload, cluster, token, start, monkeypatch, caplog):
    # The runs have a server of their own, so that the stop can be set while theirs is down.
    port = free_port()
    server = cluster.start_api_server(port)
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(token, port))
    patient = start({"k8s_configmap": {"max_outage": 1}}, "trio").keeps_spending()
    strict = start({"k8s_pod": {"max_outage": 1, "on_outage": "stop"}}).keeps_spending()
    later = start("k8s_node").keeps_spending()

    server.kill()
    result = strict.result()
    assert "has been out of reach for over 1s: cannot list pods" in causes(result)["k8s_pod"]
    assert result.interrupted
    eventually(lambda: "The run carries on" in caplog.text)
    workload.set_flag("set while away")
    patient.keeps_spending()

    server = cluster.start_api_server(port)
    assert causes(patient.result())["k8s_configmap"].endswith("'set while away'")
    later.keeps_spending()
    workload.cordon()
    assert causes(later.result())["k8s_node"].endswith("is cordoned")
    assert caplog.text.count("The run carries on") == 1
    server.kill()


def test_a_410(workload, cluster, admin, start, anyio_backend, caplog):
    caplog.set_level(logging.DEBUG, "gepa_stoppers.k8s")
    evolution = start("k8s_configmap", anyio_backend).keeps_spending()
    # Two changes elsewhere leave the watch's version behind what etcd will remember.
    workload.taint()
    workload.cordon()
    cluster.forget_versions_before(admin.get(Node, workload.node).metadata.resourceVersion)
    eventually(lambda: "answered 410" in caplog.text)
    evolution.keeps_spending()
    workload.set_flag()
    assert list(causes(evolution.result())) == ["k8s_configmap"]

import re


def test_kubectl_describe_shows_the_run(workload, cluster, start, anyio_backend):
    evolution = start("k8s_node", anyio_backend, observers="k8s_events")
    evolution.keeps_spending().keeps_spending()
    workload.cordon()
    assert evolution.result().total_iterations > 1
    for subject in (f"pod/{workload.pod}", f"job/{workload.job}"):
        described = cluster.kubectl("describe", subject)
        events = re.findall(r"(Normal|Warning) +(\w+) +\w+ +gepa-stoppers +(.+)", described)
        assert events[:2] == [
            ("Normal", "RunStarted", "Started the evolution"),
            ("Normal", "NewBest", "Best score 0.001 at iteration 1"),
        ]
        ((severity, reason, message),) = events[2:]
        assert (severity, reason) == ("Warning", "RunInterrupted")
        assert message.endswith(f"Stopped: k8s_node: Node {workload.node} is cordoned")

import shlex

from lightkube.resources.core_v1 import Pod

from tests.k8s.helpers import eventually
from tests.samples import ROOT, samples


def test_the_pages_commands_work_with_the_manifests_as_they_are(cluster, admin):
    lines = (line for sample in samples("docs/kubernetes.md") for line in sample.text.splitlines())
    apply, *others = [shlex.split(line)[1:] for line in lines if line.startswith("kubectl ")]
    apply = [ROOT / word if word.startswith("docs/") else word for word in apply]
    cluster.kubectl(*apply, "--warnings-as-errors")
    eventually(lambda: list(admin.list(Pod, labels={"job-name": "evolve"})))
    replies = ["Pods Statuses", "annotated", "patched\n", "patched\n", "created", "deleted"]
    for command, reply in zip(others, replies, strict=True):
        assert reply in cluster.kubectl(*command)

import shlex

from lightkube.resources.core_v1 import Pod, Secret

from tests.k8s.helpers import eventually
from tests.samples import ROOT, samples

REPLIES = {
    "apply": "",
    "create": "created",
    "get": "[stop]",
    "describe": "Pods Statuses",
    "annotate": "annotated",
    "patch": "patched\n",
    "delete": "deleted",
}


def test_the_pages_commands_work_with_the_manifests_as_they_are(cluster, admin):
    lines = (
        line for sample in samples("plugins/k8s/README.md") for line in sample.text.splitlines()
    )
    applied = set()
    for line in (line for line in lines if line.startswith("kubectl ")):
        words = shlex.split(line.partition(" > ")[0])[1:]
        verb = next(word for word in words if word in REPLIES)
        if verb == "annotate":
            eventually(lambda: list(admin.list(Pod, labels={"job-name": "evolve"})))
        words = [ROOT / word if word.startswith("plugins/") else word for word in words]
        assert REPLIES[verb] in cluster.kubectl(*words, "--warnings-as-errors")
        applied.update(words if verb == "apply" else ())
    assert applied >= set((ROOT / "plugins/k8s/manifests").glob("*.yaml"))
    admin.delete(Secret, "gepa-stoppers")

"""A shipped Job with its pod on a node, and what an operator or the cluster can do to it."""

import re
import secrets
import time
from contextlib import suppress

import yaml
from lightkube.codecs import from_dict
from lightkube.models.core_v1 import ObjectReference
from lightkube.models.meta_v1 import DeleteOptions, ObjectMeta
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import ConfigMap, Node, Pod
from lightkube.types import PatchType
from msgspec import ValidationError

from tests.k8s.helpers import eventually, from_now
from tests.samples import ROOT

MANIFESTS = ROOT / "plugins/k8s/manifests"


class Workload:
    def __init__(self, admin, file):
        self._admin = admin
        _, manifest = yaml.safe_load_all((MANIFESTS / file).read_text())
        manifest["metadata"]["name"] += f"-{secrets.token_hex(4)}"
        self.job = manifest["metadata"]["name"]
        admin.create(from_dict(manifest))
        self.schedule()

    def schedule(self):
        """As the scheduler: put the Job's next pod on a new node."""
        self.node = f"node-{secrets.token_hex(4)}"
        self._admin.create(Node(metadata=ObjectMeta(name=self.node)))
        (pod,) = eventually(lambda: [pod for pod in self.pods() if not pod.spec.nodeName], 0.1)
        self.pod = pod.metadata.name
        target = ObjectReference(kind="Node", name=self.node)
        with suppress(ValidationError):  # lightkube expects a Binding back, and gets a Status.
            self._admin.create(Pod.Binding(target, metadata=ObjectMeta(name=self.pod)), self.pod)
        self._patch(Pod.Status, self.pod, status={"phase": "Running"})
        eventually(lambda: self._admin.get(Job, self.job).status.startTime)

    def environment(self):
        """As the kubelet: the container's `env`, with what it asks of the Downward API."""
        pod = self._admin.get(Pod, self.pod).to_dict()

        def field(path):
            if label := re.fullmatch(r"metadata\.labels\['(.+)'\]", path):
                return pod["metadata"]["labels"][label[1]]
            section, name = path.split(".")
            return pod[section][name]

        return {
            each["name"]: each.get("value") or field(each["valueFrom"]["fieldRef"]["fieldPath"])
            for each in pod["spec"]["containers"][0]["env"]
        }

    def report_exit(self, code, **more):
        """As the kubelet: say how the container ended."""
        container = {"name": "run", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        # The Job controller's back-off counts from this time, so an old one spares the wait.
        container["state"] = {"terminated": {"exitCode": code, "finishedAt": from_now(-3600)}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        self._patch(Pod.Status, self.pod, status=status | more)

    def report_kubelets_eviction(self, code):
        """As the kubelet, which says that it has evicted a pod only once the pod has ended."""
        reason = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        self.report_exit(code, conditions=[reason])

    def spec(self):
        return self._admin.get(Pod, self.pod).spec

    def failures(self):
        return self._admin.get(Job, self.job).status.failed or 0

    def pods(self):
        return list(self._admin.list(Pod, labels={"batch.kubernetes.io/job-name": self.job}))

    def age(self):
        return round(time.time() - self._admin.get(Job, self.job).status.startTime.timestamp())

    def outcome(self):
        conditions = self._admin.get(Job, self.job).status.conditions or ()
        return next((each.type for each in conditions if each.type in ("Complete", "Failed")), None)

    def set_flag(self, value="true"):
        flag = ConfigMap(metadata=ObjectMeta(name="gepa-stoppers"), data={"stop": value})
        self._admin.apply(flag, field_manager="tests", force=True)

    def annotate(self):
        self._patch(Pod, self.pod, metadata={"annotations": {"gepa-stoppers/stop": "true"}})

    def evict(self, grace=None):
        options = DeleteOptions(gracePeriodSeconds=grace)
        eviction = Pod.Eviction(metadata=ObjectMeta(name=self.pod), deleteOptions=options)
        self._admin.create(eviction, self.pod)

    def delete_pod(self):
        self._admin.delete(Pod, self.pod)

    def cordon(self):
        self._patch(Node, self.node, spec={"unschedulable": True})

    def taint(self):
        taint = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
        self._patch(Node, self.node, spec={"taints": [taint]})

    def suspend(self, suspend=True):
        self._patch(Job, self.job, spec={"suspend": suspend})

    def set_deadline(self, seconds):
        """Gives the time at which the Job will be out of time."""
        job = self._patch(Job, self.job, spec={"activeDeadlineSeconds": seconds})
        return job.status.startTime.timestamp() + seconds

    def near_deadline(self):
        """Leave less than the default margin, in a deadline that is still longer than it."""
        deadline = self.set_deadline(31)
        time.sleep(max(0, deadline - 30 - time.time()))

    def _patch(self, kind, name, **sections):
        return self._admin.patch(kind, name, sections, patch_type=PatchType.MERGE)

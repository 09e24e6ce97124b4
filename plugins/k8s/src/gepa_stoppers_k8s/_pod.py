from __future__ import annotations

import math
import time
from typing import Annotated

from lightkube.models.core_v1 import PodCondition
from lightkube.resources.core_v1 import Pod
from pydantic import Field

from gepa_stoppers import Grace, validated

from ._cluster import Cluster, Target
from ._environment import own_pod
from ._options import InClusterOnly, MaxOutage, Namespace, OnOutage, PodName, QualifiedKey
from ._watching import Stop, WatchingStopper, requested_stop


class PodStopper(WatchingStopper[Pod]):
    """Interrupt when this pod is evicted or deleted, and finish when an annotation says stop.

    Once the pod is on its way out, the grace is cut to fit inside the pod's.
    """

    _kind = Pod

    @validated
    def __init__(
        self,
        name: PodName = None,
        *,
        annotation: Annotated[
            QualifiedKey,
            Field(description="Stops unless it is absent, empty, false, no, off or 0."),
        ] = "gepa-stoppers/stop",
        namespace: Namespace = None,
        grace: Grace = 5.0,
        on_outage: OnOutage = "warn",
        max_outage: MaxOutage = 60.0,
        in_cluster_only: InClusterOnly = False,
    ) -> None:
        super().__init__(namespace, grace, on_outage, max_outage, in_cluster_only)
        self._name = name
        self._annotation = annotation

    async def _locate(self, cluster: Cluster) -> tuple[Target[Pod], Pod]:
        target = Target(Pod, self._name or own_pod(), cluster.namespace)
        pod = await cluster.require(target)
        self._uid = _uid(pod)
        return target, pod

    def _judge(self, found: Pod | None) -> Stop | None:
        if found is None or _uid(found) != self._uid:  # A StatefulSet reuses names.
            return Stop(f"{self._target} was deleted", interrupts=True)
        assert found.metadata
        if stop := requested_stop(self._target, found.metadata.annotations, self._annotation):
            return stop
        if disruption := _disruption(found):
            return Stop(f"{self._target} is being evicted ({disruption.reason})", interrupts=True)
        if found.metadata.deletionTimestamp:
            return Stop(f"{self._target} is being deleted", interrupts=True)
        return None

    def _seconds_left(self, found: Pod) -> float:
        assert found.metadata
        assert found.spec
        if killed_at := found.metadata.deletionTimestamp:
            # The period bounds the answer where this node's clock is behind the API server's.
            period = found.metadata.deletionGracePeriodSeconds or 0
            return min(killed_at.timestamp() - time.time(), period)
        if _disruption(found):
            # The kubelet's own evictions ignore this period, but they never get here: it publishes
            # their condition only after the containers have ended.
            return found.spec.terminationGracePeriodSeconds or 0
        return math.inf


def _disruption(pod: Pod) -> PodCondition | None:
    assert pod.status
    for condition in pod.status.conditions or ():
        if (condition.type, condition.status) == ("DisruptionTarget", "True"):
            return condition
    return None


def _uid(pod: Pod) -> str | None:
    return pod.metadata.uid if pod.metadata else None

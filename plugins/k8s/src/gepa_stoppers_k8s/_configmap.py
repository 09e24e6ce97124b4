from __future__ import annotations

from typing import Annotated

from lightkube.resources.core_v1 import ConfigMap
from pydantic import Field

from gepa_stoppers import Grace, validated

from ._cluster import Cluster, Target
from ._options import DataKey, InClusterOnly, MaxOutage, Name, Namespace, OnOutage
from ._watching import Stop, WatchingStopper, requested_stop


class ConfigMapStopper(WatchingStopper[ConfigMap]):
    """Finish when a key of a ConfigMap says stop. One ConfigMap can stop a whole fleet."""

    _kind = ConfigMap

    @validated
    def __init__(
        self,
        name: Annotated[
            Name, Field(description="The ConfigMap. It need not exist yet.")
        ] = "gepa-stoppers",
        key: Annotated[
            DataKey, Field(description="Stops unless it is absent, empty, false, no, off or 0.")
        ] = "stop",
        *,
        namespace: Namespace = None,
        grace: Grace = 5.0,
        on_outage: OnOutage = "warn",
        max_outage: MaxOutage = 60.0,
        in_cluster_only: InClusterOnly = False,
    ) -> None:
        super().__init__(namespace, grace, on_outage, max_outage, in_cluster_only)
        self._name = name
        self._key = key

    async def _locate(self, cluster: Cluster) -> tuple[Target[ConfigMap], ConfigMap | None]:
        target = Target(ConfigMap, self._name, cluster.namespace)
        found, _ = await cluster.find(target)
        return target, found

    def _judge(self, found: ConfigMap | None) -> Stop | None:
        return requested_stop(self._target, found.data, self._key) if found else None

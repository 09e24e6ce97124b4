"""Posts Events on a pod and its Job."""

from __future__ import annotations

import logging
import textwrap
import time
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import anyio
from lightkube.models.core_v1 import EventSource, ObjectReference
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Event, Pod

from gepa_stoppers import EvolutionError

from ._cluster import Cluster, Target
from ._job import owning_job

_COMPONENT = "gepa-stoppers"
_LONGEST_MESSAGE = 1024
_PATIENCE_SECONDS = 2.0

_log = logging.getLogger("gepa_stoppers.k8s")


class News(NamedTuple):
    severity: Literal["Normal", "Warning"]
    reason: str
    message: str


class Reporter:
    def __init__(self, cluster: Cluster, subjects: list[ObjectReference]) -> None:
        self._cluster = cluster
        self._subjects = subjects

    @classmethod
    async def start(cls, pod: str, namespace: str | None, first: News) -> Reporter:
        """The first event has to arrive, which proves the permission before anything is spent."""
        cluster = Cluster("create events", namespace)
        try:
            reporter = cls(cluster, await _subjects(cluster, pod))
            await reporter._post(first)
        except BaseException:
            await cluster.close()
            raise
        return reporter

    async def try_to_post(self, news: News) -> None:
        try:
            with anyio.fail_after(_PATIENCE_SECONDS):
                await self._post(news)
        except (EvolutionError, TimeoutError) as error:
            _log.warning("Dropped the event %s: %s", news.reason, str(error) or "no answer in time")

    async def finish(self, last: News) -> None:
        try:
            await self.try_to_post(last)
        finally:
            await self._cluster.close()

    async def _post(self, news: News) -> None:
        now = datetime.now(UTC)
        # A lone surrogate, as in a file's name, cannot be sent.
        message = news.message.encode(errors="backslashreplace").decode()
        for subject in self._subjects:
            event = Event(
                # Timestamps are in whole seconds, so the name is what keeps events in order.
                metadata=ObjectMeta(generateName=f"{_COMPONENT}.{time.time_ns():x}-"),
                involvedObject=subject,
                type=news.severity,
                reason=news.reason,
                message=textwrap.shorten(message, _LONGEST_MESSAGE),
                source=EventSource(component=_COMPONENT),
                firstTimestamp=now,
                lastTimestamp=now,
                count=1,
            )
            await self._cluster.post(event)


async def _subjects(cluster: Cluster, name: str) -> list[ObjectReference]:
    """`kubectl describe` finds an object's events by its uid."""
    pod = await cluster.require(Target(Pod, name, cluster.namespace))
    assert pod.metadata
    subjects = [("v1", "Pod", name, pod.metadata.uid)]
    if job := owning_job(pod):
        subjects.append((job.apiVersion, job.kind, job.name, job.uid))
    return [
        ObjectReference(
            apiVersion=version, kind=kind, name=name, uid=uid, namespace=cluster.namespace
        )
        for version, kind, name, uid in subjects
    ]

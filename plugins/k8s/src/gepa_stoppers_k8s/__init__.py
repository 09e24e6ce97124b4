"""Stop a run from Kubernetes, and report on it there."""

from ._configmap import ConfigMapStopper
from ._events import EventsObserver
from ._job import JobStopper
from ._node import NodeStopper
from ._pod import PodStopper

__all__ = ["ConfigMapStopper", "EventsObserver", "JobStopper", "NodeStopper", "PodStopper"]

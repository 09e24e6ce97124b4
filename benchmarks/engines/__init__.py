"""One way to run each engine. Each is imported only by the process that measures it."""

import importlib
from collections.abc import Callable

from ..workload import Settings, Workload

OURS, GEPA, ADK = "gepa-stoppers", "gepa", "gepa-adk"
Engine = Callable[[Workload, Settings], str]
"""Evolves the workload's text, and gives the best one."""


def load(name: str) -> Engine:
    """The engine, after one short run so that its lazy imports are not measured."""
    engine: Engine = importlib.import_module(f".{name.replace('-', '_')}", __name__).run
    engine(Workload(), Settings(iterations=10))
    return engine

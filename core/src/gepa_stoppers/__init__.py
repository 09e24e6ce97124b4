"""Decides when a long, paid LLM loop ends."""

import importlib
from typing import TYPE_CHECKING

from ._errors import ConfigurationError, EvolutionError, JournalError, StopperError
from ._hookspecs import hookimpl
from ._journal.folder import request_stop
from ._policy.builder import build_policy
from ._policy.files import load_policy
from ._policy.observers import build_observers
from ._policy.options import validated
from ._policy.registry import Plugin, list_plugins
from ._policy.tree import NamedStopper, Policy
from ._protocol import CompositeStopper, Need, Stopper, StopperProtocol, StopperState, Usage
from ._results import Limit, Record, Result, StopCause, StopReason
from ._run_sync import run_sync
from ._supervisor.context import Stopped, report_usage
from ._supervisor.run import AsyncRun, Run
from ._supervisor.supervisor import Supervisor
from ._supervisor.sync_run import SyncRun

if TYPE_CHECKING:
    from ._evolution import (
        Candidate,
        Evaluation,
        EvolutionConfig,
        EvolutionResult,
        IterationRecord,
        RecordedRun,
        Replay,
        Task,
        Trial,
        evolve,
        preflight,
        read_run,
        replay,
    )
    from ._policy.option_types import Count, Duration, Grace, Number
else:

    def __getattr__(name: str) -> object:
        """The engine and pydantic take most of the time to import, and many uses need neither."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        is_option_type = name in ("Count", "Duration", "Grace", "Number")
        module = "._policy.option_types" if is_option_type else "._evolution"
        return getattr(importlib.import_module(module, __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AsyncRun",
    "Candidate",
    "CompositeStopper",
    "ConfigurationError",
    "Count",
    "Duration",
    "Evaluation",
    "EvolutionConfig",
    "EvolutionError",
    "EvolutionResult",
    "Grace",
    "IterationRecord",
    "JournalError",
    "Limit",
    "NamedStopper",
    "Need",
    "Number",
    "Plugin",
    "Policy",
    "Record",
    "RecordedRun",
    "Replay",
    "Result",
    "Run",
    "StopCause",
    "StopReason",
    "Stopped",
    "Stopper",
    "StopperError",
    "StopperProtocol",
    "StopperState",
    "Supervisor",
    "SyncRun",
    "Task",
    "Trial",
    "Usage",
    "build_observers",
    "build_policy",
    "evolve",
    "hookimpl",
    "list_plugins",
    "load_policy",
    "preflight",
    "read_run",
    "replay",
    "report_usage",
    "request_stop",
    "run_sync",
    "validated",
]

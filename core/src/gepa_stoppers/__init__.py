"""Decides when a long, paid LLM loop ends."""

import importlib
from typing import TYPE_CHECKING

from ._calls import CallRecord, CallRefused, CallRequest, StepResult, ToolCall, ToolResult, ToolStep
from ._errors import ConfigurationError, EvolutionError, JournalError, StopperError
from ._hookspecs import hookimpl
from ._install import how_to_install
from ._journal.folder import request_stop
from ._json import fingerprint
from ._policy.builder import build_policy
from ._policy.discovery import entry_points, load_entry_point
from ._policy.files import build_settings, load_policy
from ._policy.house import house_limits
from ._policy.observers import build_observers
from ._policy.options import validated
from ._policy.registry import Plugin, list_plugins
from ._policy.tree import NamedStopper, Policy
from ._policy.variables import expand_variables
from ._protocol import (
    CompositeStopper,
    Need,
    Remaining,
    Stopper,
    StopperProtocol,
    StopperState,
    Usage,
)
from ._results import Limit, Record, Result, StopCause, StopReason
from ._run import (
    AsyncRun,
    Demand,
    LoopLimit,
    ModelCall,
    Room,
    Run,
    RunDir,
    Stopped,
    Supervisor,
    SyncRun,
    WorkUsage,
    collecting_usage,
    counting_calls,
    report_usage,
    reserve,
)
from ._run_sync import run_sync
from ._shared_budget import SharedBudget

if TYPE_CHECKING:
    from ._evolution import (
        Candidate,
        Estimate,
        Evaluation,
        EvolutionConfig,
        EvolutionResult,
        Gain,
        HeldOutTest,
        IterationRecord,
        RecordedExample,
        ScoredPair,
        Task,
        Trial,
        as_evaluation,
        compare,
        estimate,
        evolve,
        preflight,
        scored_pairs,
    )
    from ._policy.option_types import Count, Duration, Grace, Number
    from ._recorded import RecordedRun, Replay, Stage, read_calls, read_run, replay
else:

    def __getattr__(name: str) -> object:
        """The engine and pydantic take most of the time to import, and many uses need neither."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "._evolution"
        if name in ("Count", "Duration", "Grace", "Number"):
            module = "._policy.option_types"
        elif name in ("RecordedRun", "Replay", "Stage", "read_calls", "read_run", "replay"):
            module = "._recorded"
        return getattr(importlib.import_module(module, __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AsyncRun",
    "CallRecord",
    "CallRefused",
    "CallRequest",
    "Candidate",
    "CompositeStopper",
    "ConfigurationError",
    "Count",
    "Demand",
    "Duration",
    "Estimate",
    "Evaluation",
    "EvolutionConfig",
    "EvolutionError",
    "EvolutionResult",
    "Gain",
    "Grace",
    "HeldOutTest",
    "IterationRecord",
    "JournalError",
    "Limit",
    "LoopLimit",
    "ModelCall",
    "NamedStopper",
    "Need",
    "Number",
    "Plugin",
    "Policy",
    "Record",
    "RecordedExample",
    "RecordedRun",
    "Remaining",
    "Replay",
    "Result",
    "Room",
    "Run",
    "RunDir",
    "ScoredPair",
    "SharedBudget",
    "Stage",
    "StepResult",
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
    "ToolCall",
    "ToolResult",
    "ToolStep",
    "Trial",
    "Usage",
    "WorkUsage",
    "as_evaluation",
    "build_observers",
    "build_policy",
    "build_settings",
    "collecting_usage",
    "compare",
    "counting_calls",
    "entry_points",
    "estimate",
    "evolve",
    "expand_variables",
    "fingerprint",
    "hookimpl",
    "house_limits",
    "how_to_install",
    "list_plugins",
    "load_entry_point",
    "load_policy",
    "preflight",
    "read_calls",
    "read_run",
    "replay",
    "report_usage",
    "request_stop",
    "reserve",
    "run_sync",
    "scored_pairs",
    "validated",
]

"""Decides when a long, paid LLM loop ends."""

from ._errors import ConfigurationError, EvolutionError, JournalError, StopperError
from ._evolution.config import EvolutionConfig
from ._evolution.evolve import evolve, preflight
from ._evolution.pool import Candidate
from ._evolution.recorded import RecordedRun, read_run
from ._evolution.replay import Replay, replay
from ._evolution.result import EvolutionResult, IterationRecord
from ._evolution.task import Evaluation, Task, Trial
from ._hookspecs import hookimpl
from ._journal.folder import request_stop
from ._observers import build_observers
from ._option_types import Count, Duration, Grace, Number
from ._options import validated
from ._policy import build_policy
from ._policy_file import load_policy
from ._protocol import CompositeStopper, Need, Stopper, StopperProtocol, StopperState, Usage
from ._registry import Plugin, list_plugins
from ._results import Limit, Record, Result, StopCause, StopReason
from ._run_sync import run_sync
from ._supervisor.context import Stopped, report_usage
from ._supervisor.run import AsyncRun, Run
from ._supervisor.supervisor import Supervisor
from ._supervisor.sync_run import SyncRun
from ._tree import NamedStopper, Policy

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

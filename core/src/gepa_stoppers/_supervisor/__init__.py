"""Governs a loop. These names are public, and are all that the evolution's loop may use of it."""

from .context import Stopped, WorkUsage
from .demand import Demand, Room
from .model_call import ModelCall
from .payer import counting_calls
from .run import AsyncRun, Run
from .run_dir import RunDir
from .stoppers import LoopLimit
from .supervisor import Supervisor
from .sync_run import SyncRun
from .usage import collecting_usage, report_usage, reserve

__all__ = [
    "AsyncRun",
    "Demand",
    "LoopLimit",
    "ModelCall",
    "Room",
    "Run",
    "RunDir",
    "Stopped",
    "Supervisor",
    "SyncRun",
    "WorkUsage",
    "collecting_usage",
    "counting_calls",
    "report_usage",
    "reserve",
]

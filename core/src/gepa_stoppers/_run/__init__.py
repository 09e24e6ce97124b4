"""Governs a loop. These names are public, and are all that the evolution's loop may use of it."""

from .call_work import Demand, Room
from .context import Stopped, WorkUsage
from .handle import AsyncRun, Run, SyncRun
from .model_call import ModelCall
from .payer import counting_calls
from .resume import RunDir
from .stoppers import LoopLimit
from .supervisor import Supervisor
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

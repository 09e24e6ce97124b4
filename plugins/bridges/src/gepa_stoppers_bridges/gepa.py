"""A policy as a stop callback of `gepa.optimize`, and a gepa adapter as a task for `evolve`."""

from ._extras import needs_extra

with needs_extra("gepa"):
    from ._gepa_bridge import Bridge
    from ._gepa_task import AdapterTask

__all__ = ["AdapterTask", "Bridge"]

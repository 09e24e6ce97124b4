"""For a plugin's tests: states and calls, a dry run on a fake clock, and a conformance check."""

from ._testing.calls import make_record, make_request
from ._testing.conformance import check_stopper
from ._testing.states import drive, make_state

__all__ = ["check_stopper", "drive", "make_record", "make_request", "make_state"]

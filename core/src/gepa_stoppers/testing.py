"""For the tests of a stopper: states, a dry run on a fake clock, and a conformance check."""

from ._testing.conformance import check_stopper
from ._testing.states import drive, make_state

__all__ = ["check_stopper", "drive", "make_state"]

"""How many evaluations start after the budget is used up."""

from argparse import Namespace
from collections.abc import Iterator

from .. import engines
from ..engines import ADK, GEPA, OURS
from ..measuring import isolated
from ..table import Row
from ..workload import Settings, Workload

_CAPS = (120, 250, 333)


def overshoot(options: Namespace) -> Iterator[Row]:
    past = {name: isolated(_past_each_cap, name) for name in (OURS, GEPA, ADK)}
    yield Row(
        f"Evaluations past a cap of {' / '.join(map(str, _CAPS))}",
        {name: " / ".join(map(str, counts)) for name, counts in past.items()},
        target="0",
        met=not any(past[OURS]),
    )


class _SteadyGains(Workload):
    """Every proposal is a gain, as early in a real run, so most of the work is validation."""

    def revise(self, text: str, examples: list[object]) -> str:
        return f"version {self.proposals * 10}"


def _past_each_cap(name: str) -> list[int]:
    engine = engines.load(name)
    past = []
    for cap in _CAPS:
        engine(work := _SteadyGains(), Settings(evaluations=cap))
        past.append(work.count_evaluations() - cap)
    return past

"""One way to put each spend guard around a block. Each is imported only when it is used."""

from collections.abc import Iterator
from contextlib import contextmanager

METER, EXEC, SHEKEL, AGENTBUDGET = "meter()", "exec", "shekel", "agentbudget"


@contextmanager
def guarded(guard: str, dollars: float) -> Iterator[tuple[type[Exception], ...]]:
    """Gives the errors with which the guard refuses a call. exec is around the whole program."""
    if guard == METER:
        from gepa_stoppers import Supervisor
        from gepa_stoppers_meter import meter

        with meter(), Supervisor({"max_cost": dollars}) as run:
            yield ()
        assert run.result.cost, "the meter saw no call"
    elif guard == SHEKEL:
        import shekel

        with shekel.budget(max_usd=dollars):
            yield (shekel.BudgetExceededError,)
    elif guard == AGENTBUDGET:
        import agentbudget

        # By default it would take more than ten calls a minute for a loop, and end the program.
        agentbudget.init(dollars, max_repeated_calls=10**9)
        yield (agentbudget.BudgetExhausted,)
        agentbudget.teardown()
    else:
        yield ()

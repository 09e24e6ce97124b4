"""The tests' loopback provider, in a process of its own so that it takes no client's time."""

import multiprocessing
import ssl
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import NamedTuple

from .questions import ANSWER


class Bill(NamedTuple):
    cost: float
    calls: int
    most_at_once: int


class Remote:
    """Its methods run in the provider's process."""

    def __init__(self, delay: float, crowd: int, certificate: Path | None) -> None:
        # Every row's processes import this module, and aiohttp would add to their memory.
        from tests.meter.provider import Provider, Reply

        crowded = threading.Event()

        def respond(_: object) -> Reply:
            if provider.in_flight >= crowd:
                crowded.set()
            return Reply(ANSWER, delay=delay, gate=crowded)

        tls = None
        if certificate is not None:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
        self._provider = provider = Provider(tls=tls)
        provider.respond, provider.requests = respond, deque(maxlen=0)
        provider.__enter__()  # It ends with its process.

    def environment(self) -> dict[str, str]:
        return self._provider.environment()

    def bill(self) -> Bill:
        return Bill(self._provider.cost, self._provider.billed_calls, self._provider.most_at_once)


class _Manager(BaseManager):
    pass


_Manager.register("Remote", Remote)


@contextmanager
def serving(
    *, delay: float = 0, crowd: int = 0, certificate: Path | None = None
) -> Iterator[Remote]:
    """Each reply begins after `delay` seconds. None ends until `crowd` calls are open at once."""
    with _Manager(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager.Remote(delay, crowd, certificate)

"""Keeps the libraries patched while any meter needs that, including those imported meanwhile."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from types import ModuleType

import wrapt

from . import aiohttp, dspy, httpx, langchain, processes, quiet, threads, urllib3
from .patching import Patch

_Change = Patch | quiet.StopFilter
_LIBRARIES: dict[str, Callable[[ModuleType], Iterable[_Change]]] = {
    "httpx": httpx.patches,
    "httpx2": httpx.patches,
    "aiohttp": aiohttp.patches,
    "dspy._vendor.lm15.transports": dspy.patches,
    "requests.adapters": urllib3.requests_patches,
    "botocore.endpoint": urllib3.botocore_patches,
    "langchain_core.language_models.chat_models": langchain.patches,
    "multiprocessing.process": processes.patches,
    "asyncio": quiet.patches,
    "threading": threads.thread_patches,
    "concurrent.futures.thread": threads.executor_patches,
    "multiprocessing.pool": threads.thread_pool_patches,
}
_log = logging.getLogger("gepa_stoppers.meter")


class _Installation:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may uninstall at any moment.
        self._users = 0
        self._imported: dict[str, ModuleType] = {}
        self._patches: list[_Change] = []
        for name in _LIBRARIES:
            wrapt.register_post_import_hook(self._on_import, name)

    def install(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                for module in list(self._imported.values()):
                    self._patch(module)

    def uninstall(self) -> None:
        with self._lock:
            self._users -= 1
            while self._patches and not self._users:
                self._patches.pop().undo()

    def _on_import(self, module: ModuleType) -> None:
        with self._lock:
            self._imported[module.__name__] = module
            if self._users:
                self._patch(module)

    def _patch(self, module: ModuleType) -> None:
        try:
            for patch in _LIBRARIES[module.__name__](module):
                patch.apply()
                self._patches.append(patch)
        except AttributeError as error:
            message = "the meter cannot see calls that this version of %s sends (%s)"
            _log.warning(message, module.__name__, error)


_installation = _Installation()
install, uninstall = _installation.install, _installation.uninstall

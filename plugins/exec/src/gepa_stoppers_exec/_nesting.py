"""What `exec` tells a command that uses this library, which may be another `exec`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from gepa_stoppers import hookimpl

from ._hosts import Host, is_among

_PROXY, _BUDGETS, _ROUTES = (f"GEPA_STOPPERS_PROXY{end}" for end in ("", "_BUDGETS", "_ROUTES"))


class Outer(NamedTuple):
    """The `exec` around a process. Outside any, its fields are empty."""

    address: str
    """The start of its base URLs."""
    budgets: Sequence[str]
    """The ids of the shared budgets that it charges, or any `exec` around it does."""
    hosts: Sequence[Host]
    """Those that it intercepts."""
    urls: Mapping[str, tuple[str, str]]
    """For each of its base URLs, the one that it stands for, and that one's version."""

    @staticmethod
    def read() -> Outer:
        hosts, urls = json.loads(os.environ.get(_ROUTES, "[[], {}]"))
        budgets = json.loads(os.environ.get(_BUDGETS, "[]"))
        return Outer(os.environ.get(_PROXY, ""), budgets, [Host(*each) for each in hosts], urls)

    def variables(self) -> dict[str, str]:
        routes = json.dumps([self.hosts, self.urls])
        return {_PROXY: self.address, _BUDGETS: json.dumps(self.budgets), _ROUTES: routes}

    def sees(self, url: str) -> bool:
        parts = urlsplit(url)
        is_opened = is_among(self.hosts, parts.hostname or "", parts.port or 443)
        return url.startswith(self.address) or (parts.scheme == "https" and is_opened)


@hookimpl
def charged_elsewhere(budget_id: str, url: str | None) -> str | None:
    """Work that is not known to be a call may well be one that passed through the proxy."""
    if _PROXY not in os.environ:
        return None
    outer = Outer.read()
    is_charged = budget_id in outer.budgets and (url is None or outer.sees(url))
    return "`gepa-stoppers exec`" if is_charged else None

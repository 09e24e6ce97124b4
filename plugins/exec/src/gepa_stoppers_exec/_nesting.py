"""Keeps a command that uses this library from charging a shared budget that `exec` charges too."""

from __future__ import annotations

import json
import os

from gepa_stoppers import hookimpl

PROXY, BUDGETS = "GEPA_STOPPERS_PROXY", "GEPA_STOPPERS_PROXY_BUDGETS"
"""`exec` sets these to its proxy's address, and to the ids of the budgets that it charges."""


def budgets_of_the_proxy() -> list[str]:
    return list(json.loads(os.environ.get(BUDGETS, "[]")))


@hookimpl
def charged_elsewhere(budget_id: str, url: str | None) -> str | None:
    """Work that is not known to be a call may well be one that passed through the proxy."""
    proxy = os.environ.get(PROXY)
    is_proxied = proxy and (url is None or url.startswith(proxy))
    return "`gepa-stoppers exec`" if is_proxied and budget_id in budgets_of_the_proxy() else None

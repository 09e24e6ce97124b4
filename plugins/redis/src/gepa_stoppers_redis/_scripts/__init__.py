"""The Lua that Redis runs, so that each look at a budget and each change to it is one step."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files

METERS = ("evaluations", "tokens", "cost")
_PRELUDES = {"claim": ("books", "line")}


def key_of(kind: str, name: str) -> str:
    return f"gepa-stoppers:{kind}:{name}"


def script(action: str, name: str, **request: object) -> tuple[str, ...]:
    """The command that runs `action` on the budget `name`.

    The stored limit is not declared as a key, since that would take permission to write it.
    """
    text = json.dumps({"name": name, **request})
    return "EVAL", _source(action), "1", key_of("budget", name), text


@cache
def _source(action: str) -> str:
    """Without comments and indentation, since it is sent with every claim."""
    prelude = _PRELUDES.get(action, ("books",))
    parts = (files(__name__) / f"{each}.lua" for each in (*prelude, action))
    lines = (line for part in parts for line in part.read_text(encoding="utf-8").splitlines())
    return "\n".join(filter(None, (line.partition("--")[0].strip() for line in lines)))

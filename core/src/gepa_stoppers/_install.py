"""Says how to add an extra to this environment, from wherever the library was installed."""

from __future__ import annotations

import json
import shlex
import sys
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

_ROOT = "gepa-stoppers"


def how_to_install(extra: str, *, of: str = _ROOT) -> str:
    """The end of a sentence, as in "the X extra: COMMAND". `of` is an installed distribution.

    The command never asks a package index for one of our distributions.
    """
    source = _source() if of == _ROOT else f"{of}[{{}}]"
    where = "" if source else ", in a clone of the repository"
    source = source or ".[{}]"
    receipt = Path(sys.prefix, "uv-receipt.toml")
    if of == _ROOT and receipt.exists():  # uv builds a tool's environment anew each time.
        tool, *others = tomllib.loads(receipt.read_text("utf-8"))["tool"]["requirements"]
        extras = ",".join(sorted({*tool.get("extras", ()), extra}))
        command = ["uv", "tool", "install", source.replace("[{}]", f"[{extras}]")]
        where += ", with your other --with options" if others else ""
    else:
        command = [*_installer(), source.replace("[{}]", f"[{extra}]")]
    return f"the {extra} extra: {shlex.join(command)}{where}"


def _installer() -> list[str]:
    """An environment that uv filled may have no pip."""
    if _record(f"{_ROOT}-core", "INSTALLER").strip() == "uv":
        return ["uv", "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


def _source() -> str | None:
    """The requirement that the root was installed by, with `[{}]` in place of its extras."""
    origin = json.loads(_record(_ROOT, "direct_url.json") or "{}")
    if git := origin.get("vcs_info"):
        revision = f"@{git['requested_revision']}" if "requested_revision" in git else ""
        return f"{_ROOT}[{{}}] @ {git['vcs']}+{origin['url']}{revision}"
    if "dir_info" in origin and Path(folder := unquote(urlsplit(origin["url"]).path)).is_dir():
        return f"{folder}[{{}}]"
    return None


def _record(distribution: str, file: str) -> str:
    import importlib_metadata  # Slow to import.

    found = importlib_metadata.distributions(name=distribution)
    return next((each.read_text(file) or "" for each in found), "")

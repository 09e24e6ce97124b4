from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gepa_stoppers import how_to_install


@contextmanager
def needs_extra(extra: str, *, python: str = "") -> Iterator[None]:
    """Around a framework's imports: if one is missing, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        where = f", on Python {python} or later" if python else ""
        advice = how_to_install(extra, of="gepa-stoppers-bridges")
        raise ModuleNotFoundError(f"{error}. It needs {advice}{where}", name=error.name) from error

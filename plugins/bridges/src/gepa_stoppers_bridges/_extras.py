from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, *, python: str = "") -> Iterator[None]:
    """Around a framework's imports: if one is missing, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        where = f", on Python {python} or later" if python else ""
        raise ModuleNotFoundError(
            f"{error}. Install it with: pip install 'gepa-stoppers-bridges[{extra}]'{where}",
            name=error.name,
        ) from error

"""Reads which arguments a user's function takes."""

from __future__ import annotations

import inspect
import sys
from typing import Any


def signature(function: Any) -> inspect.Signature:
    """Without evaluating annotations, which may name a type that only a type checker imports."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def accepts(function: Any, count: int) -> bool:
    """Whether `function` can be called with that many positional arguments."""
    try:
        signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in callables have no signature.
        pass
    return True

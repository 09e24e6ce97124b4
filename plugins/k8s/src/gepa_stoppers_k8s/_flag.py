"""A ConfigMap key or an annotation with which an operator finishes a run."""

from __future__ import annotations

from collections.abc import Mapping

from ._watching import Stop

_CARRY_ON = ("", "false", "no", "off", "0")
_LONGEST_SHOWN = 200


def operators_stop(owner: object, values: Mapping[str, str] | None, key: str) -> Stop | None:
    """Anything but a plain no is a stop, so the value can give a reason and a typo is safe."""
    value = (values or {}).get(key, "").strip()[:_LONGEST_SHOWN]
    if value.lower() in _CARRY_ON:
        return None
    return Stop(f"{owner} says {key}={value!r}", interrupts=False)

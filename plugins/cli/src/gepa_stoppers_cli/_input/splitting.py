"""Cuts a valset and a testset out of one data set."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container
from typing import Any

from gepa_stoppers import ConfigurationError

_FEWEST = {"test": 2, "val": 1}


def split(examples: list[Any], shares: object, given: Container[str]) -> dict[str, list[Any]]:
    """The sets, by their keys in a run file. `given` are those keys that the file has itself."""
    # By a hash, since files are often sorted by label, and `random` may change between Pythons.
    rows, sets = sorted(range(len(examples)), key=lambda row: _hash(examples[row])), {}
    for name, share in _checked(shares, given).items():
        count = max(_FEWEST[name], round(share * len(examples)))
        sets[f"{name}set"], rows = rows[:count], rows[count:]
    if not rows:
        raise ConfigurationError(
            f"split: leaves none of the {len(examples):,} examples to train on"
        )
    sets["trainset"] = rows
    return {key: [examples[row] for row in sorted(chosen)] for key, chosen in sets.items()}


def _checked(shares: object, given: Container[str]) -> dict[str, float]:
    if not (isinstance(shares, dict) and shares and shares.keys() <= _FEWEST.keys()):
        raise ConfigurationError(
            "split should have val, test or both, as in {val = 0.2, test = 0.2}"
        )
    for name, share in shares.items():
        if not (isinstance(share, float) and 0 < share < 1):
            raise ConfigurationError(f"split.{name} should be a share between 0 and 1, such as 0.2")
        if f"{name}set" in given:
            raise ConfigurationError(f"give {name}set or split.{name}, not both")
    return {name: shares[name] for name in _FEWEST if name in shares}


def _hash(example: object) -> bytes:
    return hashlib.sha256(json.dumps(example, sort_keys=True).encode()).digest()

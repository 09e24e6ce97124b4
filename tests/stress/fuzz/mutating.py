"""Small random changes to bytes and to JSON values."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

_LONGEST_TEXT = 50_000
_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&'*,-./:;=?@[\\]{|}\xff"),
    *(b"\r\n", b"\n\n", b'""', b"null", b"1e999", b"9" * 400, b"[" * 2000, b"\\ud800", b"${A}"),
    *(b"sep=", b"!!set ", b"!!binary ", b"<<: ", b"%YAML 1.3\n---\n", b"data: "),
    *(each.encode() for each in "\ufeff\u00a0\u2028\u00b2\u0130"),
]
_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, -0.5, 2**63, 10**400, 1e308, math.inf, math.nan),
    *("", " ", "x", "7", "-1", "\0", "\ud800", "~nobody-at-all", "x" * 5000),
    *([], [None], [[]], [0, 10**12], ["x"], [{}], {}, {"": None}, {"type": []}),
]


def mutated_bytes(rng: Random, sample: bytes) -> bytes:
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(sample))
        end = start + rng.choice([0, 0, 1, 1, 8, 80, len(sample)])
        elsewhere = sample[rng.randint(0, len(sample)) :][: rng.randint(1, 80)]
        new = rng.choice([b"", rng.randbytes(1), elsewhere, *rng.choices(_TOKENS, k=3)])
        sample = sample[:start] + new + sample[end:]
    return sample


def mutated_word(rng: Random, sample: str) -> str:
    """For an argument or a variable, which may hold any bytes but NUL."""
    return os.fsdecode(mutated_bytes(rng, sample.encode()).replace(b"\0", b""))


def mutated_text(rng: Random, phrases: Sequence[str]) -> str:
    """Some phrases. A few may be repeated at length, which shows up a slow regular expression."""
    before, repeated, after = (
        "".join(rng.choices(phrases, k=rng.randint(1, n))) for n in (8, 3, 4)
    )
    if rng.random() < 0.3:
        repeated = mutated_bytes(rng, repeated.encode()).decode(errors="replace") or " "
    times = rng.choice([*[1] * 12, 30, 30, _LONGEST_TEXT // len(repeated)])
    return before * rng.randrange(2) + repeated * times + after * rng.randrange(2)


def mutated_json(rng: Random, sample: Any) -> Any:
    """Parts are dropped, or replaced by an awkward value or by another part."""
    root = [copy.deepcopy(sample)]
    for _ in range(rng.randint(1, 2)):
        places = list(_places(root))
        (parent, key), (other, other_key) = rng.choices(places, k=2)
        if parent is not root and rng.random() < 0.2:
            del parent[key]
        else:
            new = other[other_key] if rng.random() < 0.2 else rng.choice(_VALUES)
            parent[key] = copy.deepcopy(new)
    return root[0]


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])

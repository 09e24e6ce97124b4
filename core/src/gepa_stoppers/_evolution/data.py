"""The examples of a run, and which of them each iteration learns from."""

from __future__ import annotations

import hashlib
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from .._errors import ConfigurationError
from .._json import canonical_json, digest, identity_of


class Data:
    """Each example is a numbered row. One that is in both sets is one row, and is paid for once."""

    def __init__(
        self,
        trainset: Iterable[Any],
        valset: Iterable[Any] | None,
        testset: Iterable[Any] | None,
        seed: int,
        input_of: Callable[[Any], object] | None,
    ) -> None:
        self._train = _as_list(trainset, "trainset")
        self._val = None if valset is None else _as_list(valset, "valset")
        self._seed = seed
        self._input_of = input_of or (lambda example: example)
        self._epoch: tuple[int, list[int]] = (-1, [])
        self.seen_examples = self._train + (self._val or [])
        """Those that the search may see."""
        self._test, self.left_out = ([], 0) if testset is None else self._unseen(testset)
        firsts: dict[object, int] = {}
        self.test_inputs = [firsts.setdefault(self._identity(it), len(firsts)) for it in self._test]
        """A number for each test example, which is the same for the same input."""
        self.examples = self.seen_examples + self._test
        self.test_rows = range(len(self.seen_examples), len(self.examples))
        self.train_rows = range(len(self._train))
        self.val_rows = self.train_rows if self._val is None else self._share_rows(self._val)

    def minibatch(self, iteration: int, size: int | None) -> Sequence[int]:
        """Each epoch goes through the trainset in a new order. No state is needed to resume."""
        count = len(self.train_rows)
        if size is None or size >= count:
            return self.train_rows
        epoch, batch = divmod(iteration - 1, -(-count // size))
        if self._epoch[0] != epoch:
            order = random.Random(f"{self._seed} epoch {epoch}").sample(self.train_rows, count)
            self._epoch = epoch, order + order[: size - 1]  # The last batch is filled up.
        return self._epoch[1][batch * size : (batch + 1) * size]

    def fingerprints(self) -> dict[str, Any]:
        """For the journal's header. These know an example that is not JSON only by its type."""
        return {
            "trainset": _fingerprint(self._train, self._train_json),
            "valset": self._val and _fingerprint(self._val, list(map(_as_json, self._val))),
        }

    def digests(self) -> dict[str, str]:
        """Unlike `fingerprints`, these also hash the contents of examples that are not JSON."""
        digests = {"trainset": digest(self._train), "valset": digest(self._val or ())}
        return digests | ({"testset": digest(self._test)} if self._test else {})

    @cached_property
    def _train_json(self) -> list[str | None]:
        return list(map(_as_json, self._train))

    def _unseen(self, testset: Iterable[Any]) -> tuple[list[Any], int]:
        """The test examples that have an input that neither other set has, and how many do not."""
        given, seen = _as_list(testset, "testset"), set(map(self._identity, self.seen_examples))
        unseen = [example for example in given if self._identity(example) not in seen]
        if len(unseen) < 2:
            raise ConfigurationError(
                "testset: give two or more examples that are in neither the trainset nor the "
                f"valset. It has {len(unseen)}, of {len(given):,}."
            )
        return unseen, len(given) - len(unseen)

    def _identity(self, example: object) -> object:
        return identity_of(self._input_of(example))

    def _share_rows(self, valset: list[Any]) -> Sequence[int]:
        # One to one, since an example that is repeated within a set is meant to be sampled again.
        unshared: dict[object, list[int]] = {}
        for row in reversed(self.train_rows):
            unshared.setdefault(self._train_json[row] or id(self._train[row]), []).append(row)
        rows = []
        for row, example in enumerate(valset, len(self._train)):
            twins = unshared.get(_as_json(example) or id(example))
            rows.append(twins.pop() if twins else row)
        return rows


def _as_list(examples: Iterable[Any], name: str) -> list[Any]:
    # A DataFrame is iterable too, but gives its column names.
    if isinstance(examples, str | bytes | Mapping | os.PathLike) or hasattr(examples, "columns"):
        raise ConfigurationError(f"{name}: give a list of examples, not {type(examples).__name__}")
    if not isinstance(examples, Iterable) or not (rows := list(examples)):
        raise ConfigurationError(f"{name}: give a list of one or more examples")
    return rows


def _as_json(example: object) -> str | None:
    try:
        return canonical_json(example)
    except (TypeError, ValueError, RecursionError):
        return None


def _fingerprint(examples: list[Any], as_json: list[str | None]) -> dict[str, object]:
    sha256 = hashlib.sha256()
    for example, text in zip(examples, as_json, strict=True):
        sha256.update(f"{text or type(example).__qualname__}\n".encode())
    return {"count": len(examples), "sha256": sha256.hexdigest()}

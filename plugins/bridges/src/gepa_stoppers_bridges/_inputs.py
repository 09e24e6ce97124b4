from __future__ import annotations

from abc import ABC, abstractmethod

_FIRST_FORMAT = 4


class KnowsInputs(ABC):
    """A task that tells `evolve` what its model sees, so that no input is both learnt and tested.

    A journal of an earlier format resumes with the testset that it had, chosen by whole examples.
    """

    _format = _FIRST_FORMAT

    def use_format(self, version: int) -> None:
        self._format = version

    def input_of(self, example: object) -> object:
        return self._inputs(example) if self._format >= _FIRST_FORMAT else example

    @abstractmethod
    def _inputs(self, example: object) -> object: ...

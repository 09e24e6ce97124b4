"""Opens a run_dir for the next attempt, and refuses one that holds another run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import ConfigurationError
from .._journal import lines
from .._journal.folder import RunFolder
from .._journal.lines import Fact, Position, Visit
from .._journal.writer import Journal
from .past import Past


@dataclass(frozen=True)
class Identity:
    """What has to be the same for a run to carry on from another's journal."""

    header: Fact
    """These fields never change."""
    digests: Mapping[str, str]
    """These may, until a result is kept. One that a journal lacks is recorded from then on."""

    def check(self, folder: RunFolder, past: Past) -> None:
        if not past.header:
            return
        if past.header.get("kind") != self.header.get("kind"):
            raise ConfigurationError(
                f"{folder.path} holds another kind of run ({past.kind}). Use a new run_dir."
            )
        changed = [key for key, value in self.header.items() if past.header.get(key) != value]
        if past.has_results:
            changed += [
                k for k, value in self.digests.items() if past.digests.get(k, value) != value
            ]
        if changed:
            what = "seed candidate" if changed[0] == "components" else changed[0]
            raise ConfigurationError(
                f"{folder.path} holds a run with another {what}. "
                f"Restore the {what} to resume it, or use a new run_dir."
            )


class OpenRunDir(NamedTuple):
    """A loop that writes facts of its own opens its run_dir, and gives `Supervisor` this."""

    journal: Journal
    past: Past


@contextmanager
def open_run_dir(
    folder: RunFolder, identity: Identity, visit: Visit | None = None
) -> Iterator[OpenRunDir]:
    """`visit` sees each fact too, for a loop that writes facts of its own."""
    with folder.taken():
        past, end = read_past(folder, identity, visit)
        with closing(Journal(folder, identity.header, end)) as journal:
            if (digests := past.digests | dict(identity.digests)) != past.digests:
                journal.append({"type": "depends_on", "digests": digests})
            yield OpenRunDir(journal, past)


def read_past(folder: RunFolder, identity: Identity, visit: Visit | None) -> tuple[Past, Position]:
    """Refuses the journal of another run."""
    past = Past()

    def apply(fact: Fact, offset: int) -> None:
        past.apply(fact, offset)
        if fact["type"] == "header":  # At once, since `visit` could not read another kind's facts.
            identity.check(folder, past)
        if visit is not None:
            visit(fact, offset)

    end = lines.read(folder.journal, apply) if os.path.exists(folder.journal) else Position()
    identity.check(folder, past)
    return past, end

"""What a store must do, and how one is found from its URL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gepa_stoppers import ConfigurationError, entry_points, how_to_install, load_entry_point

from ._workers import Workers

_GROUP = "stores"
_REDIS_SCHEMES = ("redis", "rediss", "unix")
_open: dict[str, Store] = {}


class Store(ABC):
    """Hashes of text, each under a key, which many processes share.

    A subclass is called with its URL, once in a process, and connects only when it is used. Its
    methods block, and are called from any thread. They raise `Unavailable` for trouble that may
    pass, and `ConfigurationError` for any other.
    """

    def __init__(self, *, address: str, label: str, threads: int) -> None:
        self.address = address
        """Equal for all URLs that lead to this store, and never secret."""
        self.label = label
        """What messages call it."""
        self.workers = Workers(threads)

    @abstractmethod
    def keys(self, prefix: str) -> Iterable[str]:
        """The keys that begin with `prefix`."""

    @abstractmethod
    def get(self, fields: Sequence[tuple[str, str]]) -> list[str | None]:
        """The value of each key and field."""

    @abstractmethod
    def run(self, script: str, keys: Sequence[str], request: Mapping[str, object]) -> Any:
        """Run Lua 5.1 that uses only `keys`, as one step, and give its reply as JSON's values.

        The script sees `keys`, `request`, `json.encode`, `json.decode` and these:

            store.get(key, field)         Text, or a false value.
            store.all(key)                A table of the fields.
            store.set(key, field, text)
            store.unset(key, field)
            store.expire(key, seconds)    At 0, the key goes at once.
            store.delete(key)             A store may keep this from runs.
            store.rename(key, new_key)
            store.now()                   Whole seconds since 1970.
        """


def open_store(url: str) -> Store:
    """The one object by which this process uses the store at `url`."""
    if url not in _open:
        _open.setdefault(url, _kind_of(url.strip())(url.strip()))
    return _open[url]


def local_file() -> Path:
    import platformdirs

    return platformdirs.user_state_path("gepa-stoppers", appauthor=False) / "budgets.sqlite"


def local_url() -> str:
    return f"sqlite://{local_file()}"


def _kind_of(url: str) -> Any:
    """No message quotes the URL, which may hold a password."""
    scheme, installed = url.partition("://")[0], entry_points(_GROUP)
    if scheme in installed:
        return load_entry_point(_GROUP, scheme)
    if scheme in _REDIS_SCHEMES:
        raise ConfigurationError(f"a budget in Redis needs {how_to_install('redis')}")
    schemes = " or ".join(f"{each}://" for each in sorted(installed))
    raise ConfigurationError(f"a store's URL should begin with {schemes}")

"""A store in a file, for the processes of one machine."""

from __future__ import annotations

import atexit
import contextlib
import errno
import json
import os
import sqlite3
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from lupa import lua51

from gepa_stoppers import ConfigurationError

from ._store import Store, local_file
from ._workers import Unavailable

_VERSION = 1
_SCHEMA = f"""
CREATE TABLE hashes (
    key TEXT PRIMARY KEY, fields TEXT NOT NULL, expires REAL, checksum INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX expiring ON hashes (expires) WHERE expires IS NOT NULL;
PRAGMA user_version = {_VERSION};
PRAGMA journal_mode = WAL;
"""
# A commit outlives its process at once, and a power cut once the log has reached this many pages.
_SETTINGS = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 200;"
_LOCK_SECONDS = 2.0
_MAY_PASS = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


class SqliteStore(Store):
    """Each script is one transaction, on the one connection that a process has."""

    def __init__(self, url: str) -> None:
        path = Path(os.path.expanduser(url.removeprefix("sqlite://")))
        if not path.is_absolute():  # Each working folder would have a budget of its own.
            raise ConfigurationError(
                "a SQLite URL is like sqlite:///a/whole/path or sqlite://~/path"
            )
        self._path = path.resolve()
        super().__init__(address=f"sqlite:{self._path}", label=f"the file {self._path}", threads=1)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._lock = threading.RLock()
        self._lua = lua51.LuaRuntime(unpack_returned_tuples=False)
        self._compiled = cache(self._compile)
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close_and_hold,
                after_in_parent=self._lock.release,
                after_in_child=self._lock.release,
            )

    def keys(self, prefix: str) -> list[str]:
        if not self._path.exists():
            return []
        with self._connected() as connection:
            query = "SELECT key FROM hashes WHERE instr(key, ?) = 1"
            return [key for (key,) in connection.execute(query, [prefix])]

    def get(self, fields: Sequence[tuple[str, str]]) -> list[str | None]:
        with self._connected() as connection:
            rows = _read(connection, [key for key, _ in fields], time.time())
            return [rows[key]["fields"].get(field) for key, field in fields]

    def run(self, script: str, keys: Sequence[str], request: Mapping[str, object]) -> Any:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            now = time.time()
            rows = self._to_lua(_read(connection, keys, now))
            reply = self._compiled(script)(self._to_lua(keys), self._to_lua(request), rows, now)
            changed = [
                (key, json.dumps(dict(row.fields)), row.expires)
                for key, row in rows.items()
                if row.is_changed
            ]
            _write(connection, changed, now)
            return _from_lua(reply)

    def _compile(self, script: str) -> Any:
        codec = {
            "encode": lambda table: json.dumps(_from_lua(table)),
            "decode": lambda text: self._to_lua(json.loads(text)),
        }
        host = (files(__package__) / "_sqlite.lua").read_text(encoding="utf-8")
        return self._lua.execute(host, script, self._to_lua(codec))

    def _to_lua(self, values: Any) -> Any:
        return self._lua.table_from(values, recursive=True)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._connect()
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                self._close()
                raise self._explained(error) from None

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._close()
            _create(self._path)
        found = self._path.stat()
        if self._connection and found.st_ino == self._inode:  # Or else the file has been replaced.
            return self._connection
        self._close()
        if not found.st_size:  # SQLite would take it for a new file, in which nothing is spent.
            raise sqlite3.DatabaseError("it is empty")
        self._inode = found.st_ino
        self._connection = connection = sqlite3.connect(
            self._path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.executescript(_SETTINGS)
        if connection.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
            self._close()
            raise ConfigurationError(f"{self.label} is from another program, or a later release")
        _check(connection)
        return connection

    def _explained(self, error: Exception) -> Exception:
        # An error that has no code is from our checks, or from text that is not UTF-8.
        code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if not isinstance(error, OSError) and code.startswith(_DAMAGE):
            return ConfigurationError(
                f"{self.label} is damaged ({error}), so what has been spent is unknown. "
                "Restore it, or delete it to count from zero."
            )
        if code.startswith(_MAY_PASS) or getattr(error, "errno", None) == errno.ENOSPC:
            return Unavailable(f"{self.label}: {error}")
        return ConfigurationError(f"{self.label} cannot be used: {error}")

    def _close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _close_and_hold(self) -> None:
        """SQLite's locks do not work in a process that was forked with the file open."""
        self._lock.acquire()
        self._close()


def _create(path: Path) -> None:
    """The file appears whole or not at all, however many processes race to make it."""
    if path == local_file().resolve():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.parent.is_dir():  # It may be a volume that is not mounted.
        raise FileNotFoundError("its folder does not exist")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with contextlib.closing(sqlite3.connect(draft)) as connection:
            connection.executescript(_SCHEMA)
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)


def _check(connection: sqlite3.Connection) -> None:
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    for row in connection.execute("SELECT * FROM hashes"):
        _verify(*row)


def _verify(key: str, fields: str, expires: float | None, checksum: int) -> None:
    """SQLite checks the file's structure, but would not notice a changed digit."""
    if _checksum(key, fields, expires) != checksum:
        raise sqlite3.DatabaseError("a row does not match its checksum")


def _checksum(key: str, fields: str, expires: float | None) -> int:
    return zlib.crc32(f"{key} {fields} {expires and int(expires)}".encode())


def _read(connection: sqlite3.Connection, keys: Sequence[str], now: float) -> dict[str, Any]:
    """A row for each key, even if it has no fields."""
    rows: dict[str, Any] = {key: {"fields": {}} for key in keys}
    query = f"SELECT * FROM hashes WHERE key IN ({', '.join('?' * len(rows))})"
    for key, fields, expires, checksum in connection.execute(query, list(rows)):
        _verify(key, fields, expires, checksum)
        if expires is None or expires > now:
            rows[key] = {"fields": json.loads(fields), "expires": expires}
    return rows


def _write(
    connection: sqlite3.Connection, rows: list[tuple[str, str, float | None]], now: float
) -> None:
    connection.execute("DELETE FROM hashes WHERE expires <= ?", [now])
    for key, fields, expires in rows:
        if fields == "{}":
            connection.execute("DELETE FROM hashes WHERE key = ?", [key])
        else:
            row = [key, fields, expires, _checksum(key, fields, expires)]
            connection.execute("REPLACE INTO hashes VALUES (?, ?, ?, ?)", row)


def _from_lua(value: Any) -> Any:
    """As in Redis, an empty table is an object."""
    if lua51.lua_type(value) != "table":
        return value
    if length := len(value):
        return [_from_lua(value[index + 1]) for index in range(length)]
    return {key: _from_lua(each) for key, each in value.items()}

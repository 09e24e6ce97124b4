"""Redis as a store. It keeps the URL's passwords out of whatever goes wrong."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.exceptions import AuthenticationError, NoPermissionError

from gepa_stoppers import ConfigurationError, EvolutionError
from gepa_stoppers_budgets import Store, Unavailable

_SOCKET_SECONDS = 2.0
_THREADS = 8
_DENIED_IN_A_SCRIPT = re.compile("ACL failure|user executing the script")
_AROUND_A_SCRIPT = Template((files(__package__) / "_store.lua").read_text(encoding="utf-8"))


def default_url() -> str:
    if not (url := os.environ.get("REDIS_URL", "").strip()):
        raise ConfigurationError("no Redis is named: give url, or set REDIS_URL")
    return url


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._pool = _pool(url)
        self._client: Any = redis.Redis(connection_pool=self._pool)
        options = self._pool.connection_kwargs
        self._secrets = [options[key] for key in ("password", "ssl_password") if key in options]
        server = options.get("path") or f"{options['host']}:{options.get('port', 6379)}"
        address = f"redis:{server}/{options.get('db', 0)}"
        super().__init__(address=address, label=f"Redis at {server}", threads=_THREADS)

    def keys(self, prefix: str) -> Iterator[str]:
        cursor = None
        while cursor != 0:
            cursor, keys = self.send("SCAN", cursor or 0, "MATCH", f"{prefix}*", "COUNT", 5000)
            yield from keys

    def get(self, fields: Sequence[tuple[str, str]]) -> list[str | None]:
        return self._send_all([("HGET", key, field) for key, field in fields])

    def run(self, script: str, keys: Sequence[str], request: Mapping[str, object]) -> Any:
        source = _AROUND_A_SCRIPT.substitute(script=script)
        return json.loads(self.send("EVAL", source, len(keys), *keys, json.dumps(request)))

    def send(self, *command: object) -> Any:
        return self._send_all([command])[0]

    def _send_all(self, commands: Sequence[Sequence[object]]) -> list[Any]:
        """In one round trip."""
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        try:
            # redis-py would quote the whole script in its error.
            replies: list[Any] = pipeline.execute(raise_on_error=False)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
            return replies
        except (AuthenticationError, NoPermissionError) as error:
            kind: type[EvolutionError] = ConfigurationError
            problem = str(error)
        except (redis.RedisError, OSError) as error:
            problem = str(error)
            kind = ConfigurationError if _DENIED_IN_A_SCRIPT.search(problem) else Unavailable
            # After a failover the old primary refuses writes, and only a new connection finds the
            # server that its name now leads to.
            self._pool.disconnect(inuse_connections=False)
        # A server may quote the AUTH command. Raised out here, the error is chained to nothing.
        for secret in self._secrets:
            problem = problem.replace(secret, "***")
        raise kind(f"{self.label}: {problem}")


def _pool(url: str) -> redis.ConnectionPool:
    # These errors quote parts of the URL.
    with contextlib.suppress(ValueError, TypeError, redis.RedisError):
        pool = redis.ConnectionPool.from_url(
            url,
            protocol=2,
            decode_responses=True,
            encoding_errors="replace",
            socket_timeout=_SOCKET_SECONDS,
            socket_connect_timeout=_SOCKET_SECONDS,
        )
        pool.connection_class(**pool.connection_kwargs)  # Refuses an unknown option.
        # redis-py would take localhost, where each machine has a budget of its own.
        has_address = "host" in pool.connection_kwargs or "path" in pool.connection_kwargs
        # After a bare / ? or # in a password, its first part would be taken for the address.
        if has_address and url.count("@") == urlsplit(url).netloc.count("@"):
            return pool
    raise ConfigurationError(
        "the Redis URL should be like redis://user:password@host:6379/0 (or rediss://, unix://), "
        "with a percent-encoded password, and only options that redis-py knows"
    )

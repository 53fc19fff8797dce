"""State in Redis, for a standby pair. A table is a hash, beside a sorted set of its keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from shedder.state.store import LAST, META, Rows, StateError, Store, Unreachable

TIMEOUT = 2.0

CLAIM = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisStore(Store):
    shared = True

    def __init__(self, url: str, site: str, agent: str) -> None:
        self.name = f"Redis at {urlsplit(url).netloc.rpartition('@')[2]}"
        self._prefix = f"shedder:{site}:{agent}"
        self._lease = f"{self._prefix}:lease"
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
                retry=Retry(NoBackoff(), 0),  # callers try again, and must not be kept waiting
            )
        except ValueError:
            # The library's own text may quote part of the password.
            raise StateError("`state` is not a valid Redis URL") from None

    def read(
        self, table: str, start: str = "", end: str = LAST, last: int | None = None
    ) -> list[tuple[str, bytes]]:
        values, index = self._names(table)
        with self._errors():
            most = -1 if last is None else last
            keys = self._redis.zrevrangebylex(index, f"[{end}", f"[{start}", 0, most)[::-1]
            found = self._redis.hmget(values, keys) if keys else []
        return [(k.decode(), v) for k, v in zip(keys, found, strict=True) if v is not None]

    def write(self, rows: Rows) -> None:
        with self._errors(), self._redis.pipeline() as batch:
            for (table, key), value in rows.items():
                values, index = self._names(table)
                if value is None:
                    batch.hdel(values, key).zrem(index, key)
                else:
                    batch.hset(values, key, value).zadd(index, {key: 0})
            batch.execute()

    def drop(self, table: str, before: str) -> None:
        with self._errors():
            keys = self._redis.zrangebylex(self._names(table)[1], "-", f"({before}")
        self.write({(table, key.decode()): None for key in keys})

    def establish(self, key: str, value: bytes) -> bytes:
        values, index = self._names(META)
        with self._errors(), self._redis.pipeline() as batch:
            batch.hsetnx(values, key, value).zadd(index, {key: 0}).hget(values, key)
            return bytes(batch.execute()[-1])

    def claim(self, owner: str, seconds: float) -> bool:
        with self._errors():
            return bool(self._redis.eval(CLAIM, 1, self._lease, owner, round(seconds * 1000)))

    def rival(self, owner: str) -> bool:
        with self._errors():
            return self._redis.get(self._lease) not in (None, owner.encode())

    def release(self, owner: str) -> None:
        with self._errors():
            self._redis.eval(RELEASE, 1, self._lease, owner)

    def close(self) -> None:
        self._redis.close()

    def _names(self, table: str) -> tuple[str, str]:
        return f"{self._prefix}:rows:{table}", f"{self._prefix}:keys:{table}"

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise Unreachable(f"cannot use the state in {self.name}: {error}") from error

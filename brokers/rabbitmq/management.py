"""The management API, read in bulk and in the background, so that it never holds up AMQP."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from brokers.port import BrokerError
from brokers.rabbitmq.connection import login
from brokers.rabbitmq.facts import Facts, facts_of
from brokers.tls import client_context
from config.settings import BrokerSettings, Endpoint

TIMEOUT = 10.0
PATIENCE = 0.1  # how long fresh figures wait for slow ones
FIRST_PATIENCE = 2.0
# A call is repeated no sooner than this many times its own duration, up to LONGEST_PAUSE.
RESTRAINT = 30
HURRIED_RESTRAINT = 5
LONGEST_PAUSE = 5.0
TOO_OLD = 30.0

T = TypeVar("T")
Row = dict[str, Any]

logging.getLogger("httpx").setLevel(logging.WARNING)


class Poll(Generic[T]):
    """One call's latest answer. It is repeated only while someone asks for it."""

    def __init__(self, fetch: Callable[[], Awaitable[T]], every: float) -> None:
        self.value: T | None = None
        self.problem: str | None = "the management API has not answered yet"
        self.began = float("-inf")  # of the call that gave `value`
        self.on_value: Callable[[T], None] = lambda value: None
        self.task: asyncio.Task[None] | None = None
        self._fetch = fetch
        self._every = every
        self._took: float | None = None
        self._next = self._awaited_until = float("-inf")

    def start(self) -> float:
        """Begin a call if one is due, and say how long it is worth waiting for."""
        now = time.monotonic()
        unused = self.value is not None and now - self.began > TOO_OLD
        if unused:
            self.value, self.problem = None, "the management API has not answered lately"
        if not self.task and now >= self._next:
            self.task = asyncio.create_task(self._run())
            if self._took is None or unused:
                self._awaited_until = now + FIRST_PATIENCE
            elif self._took < PATIENCE:
                self._awaited_until = now + PATIENCE
        return max(self._awaited_until - now, 0.0) if self.task else 0.0

    def hurry(self) -> None:
        """The answer has just gone out of date."""
        self._next = min(self._next, self.began + (self._took or 0.0) * HURRIED_RESTRAINT)

    async def current(self) -> T | None:
        """The answer to a call that begins now or later. It can take as long as `TIMEOUT`."""
        asked = time.monotonic()
        if self.task:
            await asyncio.wait([self.task])
        if self.began < asked:
            self.task = self.task or asyncio.create_task(self._run())
            await asyncio.wait([self.task])
        return self.value

    async def _run(self) -> None:
        began = time.monotonic()
        try:
            self.value, self.began, self.problem = await self._fetch(), began, None
            self.on_value(self.value)
        except BrokerError as error:
            self.value, self.problem = None, str(error)
        finally:
            self.task = None
            self._took = time.monotonic() - began
            self._next = began + max(self._every, min(self._took * RESTRAINT, LONGEST_PAUSE))


async def refresh(*polls: Poll[Any]) -> None:
    if patience := max(poll.start() for poll in polls):
        await asyncio.wait([poll.task for poll in polls if poll.task], timeout=patience)


class Management:
    def __init__(self, settings: BrokerSettings, endpoint: Endpoint) -> None:
        self.vhost = quote(endpoint.vhost, safe="")
        self._settings = settings
        self._login = login(endpoint)
        self._urls = list(settings.management)
        self._closed = False
        # Kept through an outage of the API: a queue's type and limits seldom change.
        self._known: dict[str, Facts] = {}
        self.facts = Poll(self._facts, every=5.0)
        self.totals = Poll(lambda: self._queues(_TOTALS), every=0.5)
        self.statistics = Poll(lambda: self._queues(f"columns={_STATISTICS}"), every=1.0)
        self.consumers = Poll(lambda: self.rows(f"consumers/{self.vhost}?{_CONSUMERS}"), every=5.0)
        self.nodes = Poll(lambda: self.rows(f"nodes?columns={_NODES}"), every=2.0)
        self.overview = Poll(lambda: self.get(f"overview?columns={_OVERVIEW}", Row), every=20.0)
        self.user = Poll(lambda: self.get("whoami", Row), every=10.0)

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        context = client_context(self._settings.tls)
        return httpx.AsyncClient(auth=self._login, verify=context, trust_env=False, timeout=None)

    async def close(self) -> None:
        self._closed = True
        running = [
            poll.task for poll in vars(self).values() if isinstance(poll, Poll) and poll.task
        ]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        if "_client" in vars(self):
            await self._client.aclose()

    async def get(self, path: str, shape: type[T]) -> T:
        if not self._urls:
            raise BrokerError("the settings give no broker.management")
        for _ in self._urls[1:]:
            with suppress(BrokerError):
                return await self._get_from(self._urls[0], path, shape)
        return await self._get_from(self._urls[0], path, shape)

    async def _get_from(self, url: str, path: str, shape: type[T]) -> T:
        if self._closed:
            raise BrokerError("the connection is closed")
        try:
            async with asyncio.timeout(TIMEOUT):
                response = await self._client.get(f"{url.rstrip('/')}/api/{path}")
            if response.is_success:
                return msgspec.json.decode(response.content, type=shape)
            why = f"answered {response.status_code} {response.reason_phrase}"
            if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                why += ": does our user have the monitoring tag?"
        except TimeoutError:
            why = f"did not answer within {TIMEOUT:.0f} s"
        except (httpx.HTTPError, OSError) as error:
            why = f"cannot be reached: {str(error) or type(error).__name__}"
        except (msgspec.DecodeError, UnicodeDecodeError):
            why = f"sent {response.headers.get('content-type', 'something')}, not the JSON expected"
        if self._urls[0] == url:
            self._urls.append(self._urls.pop(0))
        raise BrokerError(f"the management API at {httpx.URL(url).netloc.decode()} {why}")

    async def rows(self, path: str) -> list[Row]:
        return await self.get(path, list[Row])

    @property
    def keeps_counters(self) -> bool | None:
        if (overview := self.overview.value) is None:
            return None
        return overview.get("rates_mode") in ("basic", "detailed") and not overview.get(
            "disable_stats"
        )

    def known(self, queue: str) -> Facts | None:
        return self._known.get(queue)

    async def learn(self, queues: Iterable[str]) -> None:
        """Look up existing queues that are new to us, unless the API is known to be down."""
        await refresh(self.facts)
        if self.facts.value is not None and any(queue not in self._known for queue in queues):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.facts.current(), FIRST_PATIENCE)

    def forget(self, queue: str) -> None:
        self._known.pop(queue, None)

    async def look_up(self, queue: str) -> Facts | None:
        """One queue as it is now, or else as it last was."""
        await refresh(self.facts)
        if self.facts.value is not None:
            path = f"queues/{self.vhost}/{quote(queue, safe='')}?disable_stats=true"
            with suppress(BrokerError, TimeoutError):
                row = await asyncio.wait_for(self.get(path, Row), FIRST_PATIENCE)
                self._known[queue] = facts_of(row)
        return self._known.get(queue)

    async def tags(self) -> list[str]:
        await refresh(self.user)
        tags = (self.user.value or {}).get("tags") or []
        return tags.split(",") if isinstance(tags, str) else tags

    async def _queues(self, query: str) -> dict[str, Row]:
        return {
            str(row.get("name")): row for row in await self.rows(f"queues/{self.vhost}?{query}")
        }

    async def _facts(self) -> dict[str, Facts]:
        rows = await self._queues(f"disable_stats=true&columns={_FACTS}")
        self._known = {name: facts_of(row) for name, row in rows.items()}
        return self._known


_FACTS = "name,type,members,arguments,effective_policy_definition,policy,operator_policy"
_TOTALS = (
    "disable_stats=true&enable_queue_totals=true"
    "&columns=name,messages_ready,messages_unacknowledged"
)
_STATISTICS = "name,messages_ready,message_bytes_ready," + ",".join(
    f"message_stats.{name}" for name in ("ack", "get", "get_no_ack", "deliver_no_ack", "redeliver")
)
_CONSUMERS = "columns=queue.name,consumer_tag,prefetch_count,exclusive,ack_required"
_OVERVIEW = "rates_mode,disable_stats"
_NODES = "name,running,mem_used,mem_limit,mem_alarm,disk_free,disk_free_limit,disk_free_alarm"

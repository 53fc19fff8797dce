"""The sender's side: one service's open orders, and what it has spent of each grant."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from model import Moved, Order, Source, Spend, Ticket


@dataclass
class Entry:
    order: Order
    purpose: str  # the key of the demand behind it
    taken: int = 0
    settled: int = 0
    done: bool = False

    @property
    def run(self) -> str | None:
        return self.order.to.helper.run if isinstance(self.order.to, Ticket) else None

    @property
    def target(self) -> str:
        to = self.order.to
        return to.helper.site if isinstance(to, Ticket) else f"/{to}"

    @property
    def unused(self) -> int:
        return max(self.order.count - self.taken, 0)

    @property
    def untaken(self) -> int:
        """What it may yet take."""
        return 0 if self.done else self.unused


class Books:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self._spent: Counter[str] = Counter()

    def open(self, order: Order, purpose: str) -> Entry:
        entry = self.entries[order.id] = Entry(order, purpose)
        return entry

    def record(self, moved: Moved) -> Entry | None:
        entry = self.entries.get(moved.order) if moved.order is not None else None
        if entry is None:
            return None
        if moved.outcome == "taken":
            entry.taken += moved.count
            if entry.run and moved.peer:
                self._spent[entry.run] += moved.count
        elif moved.outcome == "done":
            entry.done = True
        else:
            entry.settled += moved.count
        if entry.done and entry.settled >= entry.taken:
            del self.entries[entry.order.id]
        return entry

    def keep(self, runs: Collection[str]) -> None:
        self._spent = Counter({run: n for run, n in self._spent.items() if run in runs})

    def catch_up(self, run: str, least: int) -> None:
        """That run has counted at least this many from us, whatever we have forgotten."""
        self._spent[run] = max(self._spent[run], least)

    def taking(self, source: Source) -> Iterator[Entry]:
        return (e for e in self.entries.values() if not e.done and e.order.source == source)

    def charged(self, run: str) -> int:
        """Spent, or about to be."""
        return self._spent[run] + sum(e.untaken for e in self.entries.values() if e.run == run)

    def on_way(self, run: str) -> int:
        return sum(max(e.taken - e.settled, 0) for e in self.entries.values() if e.run == run)

    @property
    def outbox(self) -> int:
        return sum(max(entry.taken - entry.settled, 0) for entry in self.entries.values())

    @property
    def coming_home(self) -> int:
        home = (entry for entry in self.entries.values() if entry.order.to == "queue")
        return sum(entry.untaken + entry.taken - entry.settled for entry in home)

    def spends(self, asked: Collection[str]) -> tuple[Spend, ...]:
        """For the runs that we ask, and any with requests on the way."""
        runs = {*asked, *(entry.run for entry in self.entries.values() if entry.run)}
        return tuple(Spend(run, self._spent[run], self.on_way(run)) for run in sorted(runs))

"""What a request looks like when it leaves a parcel: its shed headers and its remaining life.

Pure. A publisher may put anything under our header names, so nothing here trusts their types.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from brokers import wires
from dispatcher.parcel import Fate, Label
from model import Mark, Request

LONGEST_PATH = 1024
OLDEST_MS = 366 * 86_400_000
# Within this, the difference between two sites' clocks is only our error in measuring it.
SAME_CLOCK_MS = 2000
WHILE_SET_ASIDE = ("shed_expires_at", "shed_parked_at", "shed_parked_reason")


class Arrival(NamedTuple):
    site: str
    now: float  # on that site's wall clock
    elapsed: float  # since the take
    rescue: bool = False  # it was meant for a helper and has come home
    unsure: bool = False  # there may be another copy


def number(request: Request, name: str) -> int | None:
    value = request.marks.get(name)
    return value if type(value) is int and 0 <= value < 2**53 else None


def text(request: Request, name: str) -> str | None:
    value = request.marks.get(name)
    return value if isinstance(value, str) and value else None


def hops(request: Request) -> int:
    return number(request, "shed_hops") or 0


def _age(sent_at_ms: int | None, now_ms: int, below: int = OLDEST_MS) -> int | None:
    """None unless the timestamp is plausible."""
    return (
        None if sent_at_ms is None or not 0 <= now_ms - sent_at_ms < below else now_ms - sent_at_ms
    )


def enqueued_at_ms(request: Request, taken_ms: int, guess_ms: int) -> int:
    if request.marks and (marked := number(request, "shed_enqueued_at")):
        return marked
    age = _age(request.sent_at_ms, taken_ms)
    return taken_ms - (guess_ms if age is None else age)


def first_life_ms(request: Request, label: Label) -> int | None:
    """The life that its producer gave it, as far as that can be told."""
    if label.source in ("parked", "deferred"):
        return number(request, "shed_life_ms")
    dead = label.source == "dead_letters" and request.death
    life = dead.life_ms if dead else request.life_ms
    if life is None:
        return None
    marked = number(request, "shed_life_ms")
    if request.wire == "amqp":
        return max(life, marked or 0)
    # Counted from a timestamp that outlasts each new life, it would grow with every revival.
    spent = None if dead else _age(request.sent_at_ms, int(label.taken_at * 1000))
    return marked or life + (spent or 0)


def _life_when_taken(request: Request, label: Label) -> int | None:
    taken_ms = int(label.taken_at * 1000)
    if label.source == "deferred" and (expires_at := number(request, "shed_expires_at")):
        return expires_at - taken_ms
    life = request.life_ms
    if life is None or request.wire != "amqp":
        return life
    guess, turned_ms = int(label.wait * 1000), int(label.turned_at * 1000)
    if label.fate == "stay":
        # However often it goes round, it loses no more than the time that passes.
        guess = max(0, min(guess, taken_ms - turned_ms))
    stamp = request.sent_at_ms or wires.describe(request).timestamp_ms
    # The broker has just delivered it alive, so an age beyond its life is wrong.
    if (age := _age(stamp, taken_ms, below=life)) is not None:
        guess = min(guess, age)
        # A timestamp is older than the expiration beside it if we have ever rewritten that.
        if not request.marks and taken_ms - age > turned_ms:
            if request.sent_at_ms:
                return life - age
            guess = max(guess, age - 999)  # the producer's clock, in whole seconds
    # A guess leaves it long enough to be served.
    return max(life - guess, min(life // 2, int(label.sla * 1000)))


def _life(request: Request, label: Label, arrival: Arrival) -> int | None:
    if label.source in ("dead_letters", "parked"):
        life = first_life_ms(request, label)
    elif (life := _life_when_taken(request, label)) is not None:
        life -= int(arrival.elapsed * 1000)
    # One whose time is up goes to the broker all the same, to be dead-lettered as usual.
    return None if life is None else max(life, 1)


def _boosted(request: Request, boost: int) -> int:
    usual, highest = (0, 255) if request.wire == "amqp" else (4, 9)
    priority = usual if request.priority is None else request.priority
    return max(0, min(priority + boost, highest))


def _moved(numbered: Iterable[tuple[int, Request]], label: Label, at: Arrival) -> list[Request]:
    taken_ms, guess_ms = int(label.taken_at * 1000), int(label.wait * 1000)
    offset_ms = int((at.now - at.elapsed) * 1000) - taken_ms
    if abs(offset_ms) < SAME_CLOCK_MS:
        offset_ms = 0
    # An operator's replay starts the count again.
    replay = label.reason == "replay"
    first: dict[str, Mark] = {
        "shed": True,
        "shed_origin": label.sender.site,
        "shed_hops": 0 if replay and at.site == label.sender.site else 1,
        "shed_path": f"{label.sender.site},{at.site}",
        "shed_reason": "rescue" if at.rescue else label.reason,
    }
    if label.sites is not None:
        first["shed_sites"] = ",".join(label.sites)
    boost = label.boost if at.site != label.sender.site else 0
    from_queue = label.source == "queue"
    landed = []
    for index, request in numbered:
        marks = first.copy()
        marks["shed_id"] = f"{label.id}-{index}"
        marks["shed_enqueued_at"] = enqueued_at_ms(request, taken_ms, guess_ms) + offset_ms
        if request.marks:
            _continue_journey(marks, request, at.site, replay)
        life = None
        if request.life_ms is not None or not from_queue:
            life = _life(request, label, at)
            if life is not None and (first_life := first_life_ms(request, label)):
                marks["shed_life_ms"] = first_life
        if boost and not hops(request):
            request = replace(request, priority=_boosted(request, boost))
        landed.append(replace(request, marks=marks, life_ms=life))
    return landed


def _continue_journey(marks: dict[str, Mark], request: Request, site: str, replay: bool) -> None:
    for name in ("shed_id", "shed_origin", "shed_sites"):
        if earlier := text(request, name):
            marks[name] = earlier
    if path := text(request, "shed_path"):
        marks["shed_path"] = f"{path},{site}"[-LONGEST_PATH:]
    if not replay:
        marks["shed_hops"] = hops(request) + 1
    if request.marks.get("shed_maybe_duplicate"):
        marks["shed_maybe_duplicate"] = True


def _kept_at_home(request: Request, label: Label, fate: Fate, at: Arrival) -> Request:
    if fate == "stay" and label.source != "queue":
        return request
    life = _life(request, label, at)
    if fate in ("stay", "reply"):
        return replace(request, life_ms=life)
    marks = {name: mark for name, mark in request.marks.items() if name not in WHILE_SET_ASIDE}
    if fate == "resume":
        return replace(request, marks=marks, life_ms=life)
    # Set aside, it must not expire, so its life is kept in headers.
    now_ms = int(at.now * 1000)
    marks.pop("shed_life_ms", None)
    if life is not None:
        marks["shed_life_ms"] = first_life_ms(request, label) or life
    if fate == "park":
        marks |= {"shed_parked_at": now_ms, "shed_parked_reason": "expired"}
    else:
        marks["shed_enqueued_at"] = enqueued_at_ms(
            request, int(label.taken_at * 1000), int(label.wait * 1000)
        )
        if life is not None:
            marks["shed_expires_at"] = now_ms + life
    return replace(request, marks=marks, life_ms=None)


def land(
    requests: Sequence[Request], label: Label, at: Arrival, only: Iterable[int] | None = None
) -> list[Request]:
    """The requests of a parcel, or those at the places in `only`, ready to be published."""
    numbered = enumerate(requests) if only is None else ((i, requests[i]) for i in only)
    if label.fate == "move":
        landed = _moved(numbered, label, at)
    else:
        landed = [_kept_at_home(request, label, label.fate, at) for _, request in numbered]
    if at.unsure:
        return [replace(r, marks=r.marks | {"shed_maybe_duplicate": True}) for r in landed]
    return landed

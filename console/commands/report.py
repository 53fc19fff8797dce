import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec

from config import Settings, load_settings
from console.options import SITE_FILE, Config, JsonFlag, Since, past_time
from console.output import Failure, print_json, progress_bar, say, table
from shedder.records.history import Past
from shedder.state import StateError, open_store
from simulations.history import verdict
from simulations.tables import verdict_notes, verdict_table


def report(since: Since = "7d", as_json: JsonFlag = False, config: Config = None) -> None:
    """Judge the history: breaches, warning time, false alarms, and what acting would have saved.

    It reads the agent's state itself, so that the simulation takes no time from the agent.
    """
    settings, start = load_settings(config or SITE_FILE), past_time(since)
    with history_of(settings) as past, progress_bar("Replaying the history") as progress:
        found = verdict(past, start, time.time(), settings, progress)
    if as_json:
        print_json(msgspec.to_builtins(found))
        return
    columns, rows = verdict_table(found)
    if rows:
        table(settings.site, columns, rows)
    for note in verdict_notes(found):
        say(note)


@contextmanager
def history_of(settings: Settings) -> Iterator[Past]:
    try:
        with closing(open_store(settings.state, settings.site, settings.agent)) as store:
            past = Past(store)
            if not past.services():
                raise Failure(f"{settings.site} has no history yet. `shedder run` records it.")
            yield past
    except StateError as error:
        raise Failure(str(error)) from None

"""The agent's log: one line for each record, on stderr, as text or JSON."""

import json
import logging
from datetime import UTC, datetime

from config.settings import Log
from console.output import printable

# The adapters report their failures themselves, and these may log frames that hold a password.
_CLIENTS = ("pika", "stomp.py", "httpx", "httpcore", "watchfiles", "botocore", "urllib3")


class _Lines(logging.Formatter):
    def __init__(self, site: str, as_json: bool) -> None:
        super().__init__()
        self._site = site
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            line = {"time": at, "level": level, "site": self._site, "logger": record.name}
            return json.dumps(line | {"message": message} | ({"trace": trace} if trace else {}))
        return f"{at} {level:7} {printable(message)}" + (f"\n{trace}" if trace else "")


def start_logging(site: str, log: Log) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(site, log.format == "json"))
    logging.basicConfig(level=log.level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    silence_clients()


def silence_clients() -> None:
    for name in _CLIENTS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)

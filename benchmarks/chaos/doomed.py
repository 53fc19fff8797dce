"""The `shedder` command, killed with SIGKILL at the step named by its first argument."""

import os
import pkgutil
import signal
import sys
from typing import Any

from console.cli import main

# Each is a moment before or after a method. Only the adapter in use reaches its own.
STEPS = {
    "taken": ["before dispatcher.outbox:Outbox.store"],
    "half stored": [
        "before brokers.rabbitmq.taker:Taken._finish",
        "after brokers.activemq.stomp.hand:Hand.remove",
        "after brokers.activemq.openwire.hand:Hand.remove",
    ],
    "stored": ["after dispatcher.outbox:Outbox.store"],
    "about to rescue": ["before dispatcher.courier:Courier._unpack"],
    "rescued": ["after dispatcher.courier:Courier._unpack"],
    "sent": ["after dispatcher.post:Post.carry"],
    "receipt in hand": ["after dispatcher.send:Sender.send"],
    "noted": ["before dispatcher.admit:Admitter._publish"],
    "published": ["after dispatcher.admit:Admitter._publish"],
}


def _arm(moment: str) -> None:
    when, path = moment.split()
    owner, name = path.rsplit(".", 1)
    method = pkgutil.resolve_name(path)

    async def fatal(*args: Any, **keys: Any) -> None:
        if when == "after":
            await method(*args, **keys)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(pkgutil.resolve_name(owner), name, fatal)


if __name__ == "__main__":
    for moment in STEPS[sys.argv.pop(1)]:
        _arm(moment)
    main()

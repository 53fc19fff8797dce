from console.client import Client
from console.commands.pause import order
from console.options import Config, FleetFlag, JsonFlag, Reason, Url


def resume(
    fleet: FleetFlag = False,
    reason: Reason = "",
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Let movement go on after a pause."""
    order(Client(config, url), "resume", fleet, reason, as_json)

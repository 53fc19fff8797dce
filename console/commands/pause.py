from console.client import Client
from console.options import Config, FleetFlag, JsonFlag, Reason, Url
from console.output import print_json, say


def pause(
    fleet: FleetFlag = False,
    reason: Reason = "",
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Stop all movement at once, drains and replays too. It lasts until `shedder resume`."""
    order(Client(config, url), "pause", fleet, reason, as_json)


def order(client: Client, action: str, fleet: bool, reason: str, as_json: bool) -> None:
    answer = client.post(action, fleet=fleet, reason=reason)
    if as_json:
        print_json(answer)
    else:
        told = ", and told the fleet: `shedder status` shows who has heard" if fleet else ""
        say(f"{action.capitalize()}d {answer['by']}{told}.")

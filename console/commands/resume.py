from console.client import Client
from console.options import Config, FleetFlag, JsonFlag, Reason, Url
from console.output import print_json, say


def resume(
    fleet: FleetFlag = False,
    reason: Reason = "",
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Let movement go on after a pause."""
    answer = Client(config, url).post("resume", fleet=fleet, reason=reason)
    if as_json:
        print_json(answer)
        return
    say(f"Resumed {answer['by']}{', and told the fleet' if fleet else ''}.")

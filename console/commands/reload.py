from console.client import Client
from console.options import Config, JsonFlag, Reason, Url
from console.output import print_json, say


def reload(
    reason: Reason = "", as_json: JsonFlag = False, config: Config = None, url: Url = None
) -> None:
    """Read the settings and the rules again. If either is wrong, nothing changes."""
    answer = Client(config, url).post("reload", reason=reason)
    if as_json:
        print_json(answer)
        return
    say(f"Reloaded. Changed: {', '.join(answer['changed']) or 'nothing'}.")
    if answer["needs_restart"]:
        say(f"Not in force until a restart: {', '.join(answer['needs_restart'])}.", "yellow")

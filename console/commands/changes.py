from console.client import Client
from console.options import Config, JsonFlag, Since, Url, past_time
from console.output import listing, moment


def changes(
    since: Since = "7d", as_json: JsonFlag = False, config: Config = None, url: Url = None
) -> None:
    """List what operators changed at this site, when and why."""
    listing(
        Client(config, url).get("changes", since=past_time(since)),
        as_json,
        "Nothing was changed in that time.",
        ["time", "action", "detail", "reason"],
        lambda each: [moment(each["at"]), each["action"], each["detail"], each["reason"]],
    )

from console.client import Client
from console.options import Config, JsonFlag, Url
from console.output import listing, moment


def alerts(as_json: JsonFlag = False, config: Config = None, url: Url = None) -> None:
    """List the rules that are firing, with the values that made them fire."""
    listing(
        Client(config, url).get("alerts"),
        as_json,
        "No rule is firing.",
        ["rule", "site", "service", "action", "since", "values"],
        lambda each: [
            each["name"],
            each["labels"].get("site"),
            each["labels"].get("service"),
            each["action"],
            moment(each["since"]),
            ", ".join(f"{name} = {value:g}" for name, value in each["values"].items()),
        ],
    )

from console.client import Client
from console.options import Config, JsonFlag, Url
from console.output import listing, span


def nearest(
    service: str, as_json: JsonFlag = False, config: Config = None, url: Url = None
) -> None:
    """Rank the sites that a producer could send to, leaving out those that are draining."""
    listing(
        Client(config, url).get("nearest", service=service),
        as_json,
        "No site can serve it now.",
        ["site", ">room", ">wait", ">rtt"],
        lambda each: [each["site"], each["room"], span(each["wait"]), span(each["rtt"])],
    )

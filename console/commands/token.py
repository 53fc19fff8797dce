from console.client import token_of
from console.options import SITE_FILE, Config
from console.output import Failure


def token(config: Config = None) -> None:
    """Print the API token, for the dashboard's controls or for curl."""
    found = token_of(config or SITE_FILE)
    if found is None:
        raise Failure("There is no token yet. The agent makes one when it first runs.")
    print(found)

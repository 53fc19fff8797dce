import asyncio
import logging
import signal

from config import load_settings
from console.logs import start_logging
from console.options import SITE_FILE, SiteFile
from console.output import Failure
from console.server import serving
from dispatcher import IdentityError
from shedder.agent import Agent
from shedder.state import StateError

log = logging.getLogger(__name__)


def run(file: SiteFile = SITE_FILE) -> None:
    """Run this site's agent in the foreground.

    SIGHUP reloads the settings and the rules. SIGTERM or Ctrl-C finishes what is in flight, then
    stops. A second one stops at once, and leaves the outbox for the next run.
    """
    settings = load_settings(file)
    start_logging(settings.site, settings.log)

    async def main() -> None:
        await _serve(Agent(settings, file))

    try:
        asyncio.run(main())
    except (StateError, IdentityError) as error:
        raise Failure(str(error)) from None


async def _serve(agent: Agent) -> None:
    loop = asyncio.get_running_loop()
    stop, hangup = asyncio.Event(), asyncio.Event()

    def stopping() -> None:
        log.info("stopping once what is in flight has finished; signal again to stop at once")
        stop.set()
        for each in (signal.SIGTERM, signal.SIGINT):
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)

    async def reloading() -> None:
        await agent.opened.wait()
        while await hangup.wait():
            hangup.clear()
            await agent.reload("SIGHUP")

    loop.add_signal_handler(signal.SIGTERM, stopping)
    loop.add_signal_handler(signal.SIGINT, stopping)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    async with serving(agent) as url:
        log.info("site %s: dashboard and API at %s", agent.settings.site, url)
        reloader = asyncio.create_task(reloading())
        try:
            await agent.run(stop)
        finally:
            reloader.cancel()

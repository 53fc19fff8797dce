"""What is valid in a settings file, but unwise."""

from collections.abc import Iterator

from config import Settings
from config.settings import Tls
from config.urls import is_loopback
from console.doctor import Finding

_USE_TLS = "Use amqps://, stomp+ssl:// or ssl://, unless a tunnel already encrypts this link."


def examine_settings(settings: Settings) -> Iterator[Finding]:
    if not settings.peers and not settings.advertise:
        yield Finding(
            "warning",
            "There are no peers, so nothing can move.",
            "Add the other sites' brokers under `peers`.",
        )
    home = settings.broker
    secured = home.url[0].encrypted or any(url.startswith("https:") for url in home.management)
    if home.tls != Tls() and not secured:
        yield Finding("warning", "`broker.tls` has no effect on a plain URL.", _USE_TLS)
    for site, peer in settings.peers.items():
        if any(u.password and not u.encrypted and not is_loopback(u.host) for u in peer.url):
            yield Finding("problem", f"The password for {site} crosses the WAN in clear.", _USE_TLS)
    for entry in settings.discovered:
        if entry.password and not entry.url.startswith(("amqps:", "stomp+ssl:", "ssl:")):
            what = f"The password for sites found at {entry.url} may cross the WAN in clear."
            yield Finding("problem", what, _USE_TLS)
    if not is_loopback(settings.http.listen.host):
        yield Finding(
            "warning",
            "The API listens beyond loopback, where its token travels in clear.",
            "Keep that network private, or put a proxy with TLS in front.",
        )

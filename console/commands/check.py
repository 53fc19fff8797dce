from cep_rules import load_rules
from config import ConfigError, Problem, did_you_mean, load_settings
from console.options import SITE_FILE, SiteFile
from console.output import say, span, table


def check(file: SiteFile = SITE_FILE) -> None:
    """Validate a settings file, its rules and its identity, without connecting to anything."""
    settings = load_settings(file)
    load_rules(settings.rules)
    if settings.identity:
        from dispatcher.identity import IdentityError, Notary

        try:
            Notary(settings.site, settings.identity)
        except IdentityError as error:
            raise ConfigError([Problem(file, None, (), str(error))]) from None
    table(
        "",
        ["service", "queue", ">sla", "mode", "may go to"],
        [
            [name, each.queue or name, span(each.sla), each.mode, _sites(each.sites)]
            for name, each in settings.services.items()
        ],
    )
    known = {settings.site, *settings.peers}
    named = {site for each in settings.services.values() for site in each.sites or ()}
    for site in () if settings.advertise else sorted(named - known):
        say(f"Note: '{site}' is in `sites` but is not a peer{did_you_mean(site, known)}", "yellow")
    if settings.broker.url[0].is_rabbitmq and not settings.broker.management:
        say("Note: without `broker.management`, rates and requests in flight are unknown", "yellow")
    peers = ", ".join(settings.peers) or "none"
    say(f"{file} is valid. Site {settings.site}, on {settings.broker.url[0]}; peers: {peers}.")


def _sites(sites: tuple[str, ...] | None) -> str:
    return "any site" if sites is None else ", ".join(sites) or "no other site"

"""A fleet of 50 sites and 200 services, calm but for one service at one site."""

from model import Ask, LinkQuality, Member, Report, ServiceReport
from shedder.views import AgentView, Fleet, PeerView

MARKUP = '<img src=x onerror="document.title=1">'
SITES = ["london", *(f"site-{number:02}" for number in range(1, 50))]
SERVICES = [MARKUP, *(f"service-{number:03}" for number in range(1, 200))]
HOT = ("site-47", "service-188")


def _service(site, name):
    hot = (site, name) == HOT
    wait = 45 if hot else SITES.index(site) / 10
    ask = Ask(count=500) if hot else None
    return ServiceReport(name=name, sla=30, depth=round(wait * 20), wait=wait, consumers=4, ask=ask)


def large_fleet():
    def view(site):
        services = tuple(_service(site, name) for name in SERVICES)
        report = Report(
            member=Member(site, "main", site), seq=1, clock=0, every=1, services=services
        )
        return AgentView(report=report, age=0.5, stale=False)

    link = LinkQuality(rtt=0.08)
    return Fleet(
        site="london",
        agent="main",
        standby=False,
        pause=None,
        problems=[],
        agents=[view(site) for site in SITES],
        peers=[PeerView(site=site, connected=True, problem=None, link=link) for site in SITES[1:]],
    )

"""Small scenarios for tests, and random ones that follow from a seed."""

import random

from simulations.scenario import Scenario


def scenario(sites, duration=30, service=None, **rest):
    """One service, `orders`. `sites` gives what each site has of it."""
    return Scenario.model_validate(
        {
            "duration": duration,
            "services": {"orders": {"sla": 3, "work": "200ms"} | (service or {})},
            "sites": {site: {"orders": place} for site, place in sites.items()},
            **rest,
        }
    )


def random_fleet(seed, calm=False):
    """A calm fleet has faults too, but no drain, and every site can serve its own load."""
    rng = random.Random(seed)
    names = [f"site{i}" for i in range(rng.randint(2, 5))]
    sla = rng.choice([2, 3, 10, 60])
    duration = 15 * sla

    def spell():
        start = rng.uniform(0, duration)
        return {"from": start, "until": start + rng.uniform(0.1, 6) * sla}

    def some(least):
        return rng.sample(names, rng.randint(least, len(names)))

    def steps(value):
        return {at: value() for at in (0, *(rng.uniform(0, duration) for _ in range(3)))}

    def place(work):
        consumers = rng.randint(4 if calm else 1, 20)
        capacity = consumers / work
        if calm:
            return {"consumers": consumers, "load": steps(lambda: rng.uniform(0, 0.6) * capacity)}
        return {
            "consumers": steps(lambda: rng.choice([0, consumers // 2, *[consumers] * 6])),
            "load": steps(lambda: rng.choice([0, 0.3, 0.3, 0.5, 0.8, 1.3, 2.5]) * capacity),
            "prefetch": rng.choice([1, 1, 1, 3, 20]),
        }

    services, sites = {}, {name: {} for name in names}
    for service in ("orders", "invoices")[: rng.randint(1, 2)]:
        work = sla / rng.uniform(15, 40)
        services[service] = {
            "sla": sla,
            "work": work,
            "max_hops": rng.choice([0, 1, 1, 2, 2, 3]),
            "when_late": rng.choice(["serve", "serve", "defer"]),
            "sites": rng.choice([None, None, some(1)]),
            "max_rate": rng.choice([None, None, 3 / work]),
            "rescue_after": rng.choice([1, 5]) * sla,
        }
        for name in some(2):
            sites[name][service] = place(work)
    return Scenario.model_validate(
        {
            "seed": seed,
            "duration": duration,
            "services": services,
            "sites": sites,
            "statistics": rng.choice(["rabbitmq", "activemq"]),
            "rtt": {a: {b: rng.uniform(0.002, 0.3) for b in names if a < b} for a in names},
            "cuts": [{"sites": some(1)[:2], **spell()} for _ in range(rng.randint(0, 2))],
            "dead_agents": [{"site": some(1)[0], **spell()} for _ in range(rng.randint(0, 2))],
            "drains": [{"site": some(1)[0], **spell()} for _ in range(rng.randint(0, 1 - calm))],
        }
    )

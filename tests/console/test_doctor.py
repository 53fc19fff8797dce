import stat

import yaml

from brokers import memory
from config import Service, Settings, load_settings
from console.doctor.broker import examine_queue
from console.doctor.fleet import examine_fleet
from console.doctor.settings import examine_settings
from model import Sample
from simulations.servers import brokers_for
from simulations.servers.base import free_port
from tests.console.fleet import acquainted, exported, running, shedder
from tests.waiting import until


async def findings(site):
    return {each["what"]: each for each in (await shedder("doctor", site.file, "--json")).json}


def finds(site, sign):
    async def found():
        return [each for what, each in (await findings(site)).items() if sign in what]

    return until(found)


async def test_a_healthy_pair_has_no_findings(london):
    await london.consume()
    await until(lambda: all(peer.problem is None for peer in london.agent.fleet().peers))
    ran = await shedder("doctor", london.file)
    assert (ran.status, ran.out) == (0, "Problems: 0. Warnings: 0.\n")


async def test_faults_in_queues_and_differing_slas(tmp_path):
    services = {"orders": {"sla": "9s"}, "refund": {"sla": "3s"}, "mail.*": {"sla": "3s"}}
    changes = {"london": {"services": services, "defaults": {"dead_letters": "DLQ"}}}
    async with running(tmp_path, changes, queues=["orders", "refunds", "DLQ"]) as (london, paris):
        await acquainted(london, paris)
        await london.consume(prefetch=1000)
        london.server.alarm = "memory"
        ran = await shedder("doctor", london.file)
    assert ran.status == 1
    for sign in [
        "prefetch is 1000",
        "no queue 'refund'; did you mean 'refunds'?",
        "No queue matches 'mail.*'",
        "2 services share the dead-letter queue 'DLQ'",
        "blocking publishers: memory",
        "orders (9s here, 3s there)",
        "cannot move: refund",
    ]:
        assert sign in ran.out


async def test_a_differing_key_is_named(tmp_path):
    async with running(tmp_path, {"paris": {"fleet_key": "x" * 32}}) as (london, _):
        (found,) = await finds(london, "fleet_key")
        assert "same `fleet_key`" in found["cure"]
        refusal = (await london.get("/v1/refusals"))[0]
        assert (refusal["sender"], refusal["reason"]) == ("paris", "wrong_key")


async def test_one_sided_peers_are_named_at_both_sites(tmp_path):
    async with running(tmp_path, {"paris": {"peers": {}}}) as (london, paris):
        (silent,) = await finds(london, "no reports come from paris")
        assert "london under its `peers`" in silent["cure"]
        await finds(paris, "london")


async def test_clock_offset_and_version(london):
    fleet = await london.get("/v1/fleet")
    fleet["sites"][1]["version"] = "0.0.1"
    fleet["sites"][1]["peer"]["link"]["clock_offset"] = -300
    found = " ".join(each.what for each in examine_fleet(london.agent.settings, fleet))
    assert "paris's clock is 5m behind" in found
    assert "paris runs version 0.0.1" in found


def test_exclusive_consumers():
    samples = {"q": Sample(consumers=1, prefetch=1, ordered="an exclusive consumer")}
    (found,) = examine_queue("orders", Service(sla=3, queue="q"), samples, ["q"])
    assert (found.level, "exclusive" in found.what) == ("problem", True)


def test_a_password_in_clear_on_the_wan():
    peers = {"a": "amqp://u:p@a.example", "b": "amqps://u:p@b.example", "c": "tcp://u:p@127.0.0.1"}
    site = {"site": "x", "broker": "memory://x", "fleet_key": "k" * 32, "services": {}}
    found = examine_settings(Settings.model_validate(site | {"peers": peers}))
    assert [each.what for each in found] == ["The password for a crosses the WAN in clear."]


async def test_init_writes_awkward_names_and_keeps_secrets_out(tmp_path):
    queues = ["no", "1.10", "null", "a: #b", "naïve 🚚", "${HOME}", "<<"]
    with brokers_for("memory", ["home"]) as brokers:
        host = brokers["home"].host
        for queue in [*queues, "DLQ.no", "shedder.outbox.main"]:
            memory.SERVERS[host].declare(queue)
        assert (await shedder("init", f"memory://me:p@ss'w/rd@{host}", "--site", "no")).status == 0
        assert "already exists" in (await shedder("init", f"memory://{host}")).err

    assert "to load site.env" in (await shedder("check")).err
    environ = exported(tmp_path / "site.env")
    settings = load_settings(tmp_path / "site.yaml", environ)
    assert (settings.site, sorted(settings.resolve())) == ("no", sorted(queues))
    assert {service.mode for service in settings.services.values()} == {"observe"}
    assert settings.broker.url[0].password.get_secret_value() == "p@ss'w/rd"
    assert not any(secret in (tmp_path / "site.yaml").read_text() for secret in environ.values())
    assert stat.S_IMODE((tmp_path / "site.env").stat().st_mode) == 0o600


async def test_a_capped_outbox_and_missing_permissions_on_rabbitmq(rabbitmq_server, tmp_path):
    site = {"site": "x", "fleet_key": "k" * 32, "services": {"orders": {"sla": "3s"}}}
    site |= {"broker": rabbitmq_server.site("doctor").section(), "http": {"listen": free_port()}}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))
    api = rabbitmq_server.api
    api(
        "PUT",
        "queues/doctor/orders",
        {"durable": True, "arguments": {"x-single-active-consumer": True}},
    )
    api("PUT", "policies/doctor/cap", {"pattern": ".*", "definition": {"max-length": 10}})

    async def says(*signs):
        async def said():
            ran = await shedder("doctor")
            return ran.status == 1 and all(sign in ran.out for sign in signs)

        await until(said)

    await says("order matters", "policy", "shedder.outbox.main")
    api("PUT", "permissions/doctor/shedder", {"configure": "", "write": "", "read": ""})
    await says("Cannot listen for reports")


def test_tls_on_a_plain_loopback_url_is_only_a_warning():
    broker = {"url": "amqp://localhost", "tls": {"ca": __file__}}
    site = {"site": "x", "broker": broker, "fleet_key": "k" * 32, "services": {}}
    found = examine_settings(Settings.model_validate(site | {"peers": {"y": "memory://y"}}))
    assert [(each.level, "broker.tls" in each.what) for each in found] == [("warning", True)]


def test_a_request_queue_is_never_offered_as_the_dead_letter_queue():
    samples = {"orders": Sample(consumers=1), "DLQ.orders": Sample(missing=True)}
    service = Service(sla=3, queue="orders", dead_letters="DLQ.orders")
    (found,) = examine_queue("orders", service, samples, ["orders"])
    assert "did you mean" not in found.what

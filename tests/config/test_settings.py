import shutil
from pathlib import Path
from unicodedata import normalize
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from config import ConfigError, Service, Settings, load_settings
from config.contact import listen_url
from config.urls import parse_url
from config.variables import expand

HERE = Path(__file__).parent
PASSWORD = "p@ss/w:rd?#%41,&"
ENVIRON = {"BROKER_PASSWORD": PASSWORD, "FLEET_KEY": "k" * 32}
MINIMAL = {"site": "a", "broker": "memory://a", "fleet_key": "k" * 32, "services": {}}


@pytest.fixture
def settings():
    return load_settings(HERE / "site.yaml", ENVIRON)


def test_names_are_read_as_written(settings):
    assert list(settings.peers) == ["no", "ohio", "1.10"]
    service = settings.services["007"]
    assert service.sites == ("no", "1.10")
    assert service.stay_if == {"region": "no", "version": "1.10"}
    assert service.echo is True


def test_urls_get_default_ports_and_logins(settings):
    assert [str(url) for peer in settings.peers.values() for url in peer.url] == [
        "amqps://mq.oslo.example:5671/prod",
        "stomp+ssl://mq.ohio.example:61614",
        "ssl://a.example:61617",
        "ssl://[::1]:61000",
    ]
    for url in (*settings.broker.url, *settings.peers["1.10"].url):
        assert (url.user, url.password.get_secret_value()) == ("shedder", PASSWORD)


def test_quantities_and_paths(settings):
    assert settings.peers["ohio"].max_bandwidth == 2_500_000
    assert settings.history == 7 * 86400
    assert settings.state == HERE / "state"
    assert settings.http.listen.url == "http://127.0.0.1:8481"


def test_a_service_overrides_the_defaults(settings):
    assert (settings.services["007"].max_hops, settings.services["007"].max_rate) == (1, 1.5)
    refunds = settings.services["refunds"]
    assert (refunds.sla, refunds.queue, refunds.max_rate) == (0.5, "refunds.in", None)


def test_no_secret_is_shown(settings):
    shown = repr(settings) + settings.model_dump_json()
    assert "w:rd" not in shown
    assert "k" * 32 not in shown


def test_the_longest_pattern_wins_and_takes_no_named_queue(settings):
    services = settings.resolve(["orders.eu", "mail", "billing.in", "billing"])
    assert {name: (each.queue, each.sla) for name, each in services.items()} == {
        "007": ("007", 90),
        "billing": ("billing.in", 0.5),
        "refunds": ("refunds.in", 0.5),
        "orders.eu": ("orders.eu", 30),
        "mail": ("mail", 3600),
    }
    assert services["mail"].dead_letters == "DLQ.mail"


def test_patterns_never_match_own_or_dead_letter_queues():
    services = {"*": Service(sla=3, dead_letters="{queue}.late")}
    settings = Settings.model_validate(MINIMAL | {"services": services})
    others = (
        "shedder.outbox.main ActiveMQ.DLQ DLQ.a a.dlq a-dead-letter aDLQ a_error amq.gen-x a.late"
    )
    assert list(settings.resolve(["a", "deadlines", *others.split()])) == ["a", "deadlines"]


@pytest.mark.parametrize(
    ("site", "url", "user"),
    [
        ("eu-1", "amqps://mq.eu.example", "eu"),
        ("us-1", "amqps://mq.eu.example", None),
        ("eu-1", "amqp://mq.eu.example", None),
        ("eu-1", "amqps://mq.eu.example.invalid", None),
        ("eu-1", "amqps://claimed:login@elsewhere.invalid", None),
        ("eu-1", "failover:(amqps://mq.eu.example,amqps://elsewhere.invalid)", None),
    ],
)
def test_a_discovered_site_gets_only_the_login_assigned_to_it(site, url, user):
    entry = {"url": "amqps://*.eu.example", "site": "eu-*", "user": "eu", "password": "secret"}
    peer = Settings.model_validate(MINIMAL | {"discovered": entry}).peer_for(site, parse_url(url))
    assert {(each.user, bool(each.password)) for each in peer.url} == {(user, bool(user))}


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1))
def test_any_password_survives_a_url(password):
    def read(url):
        return [each.password.get_secret_value() for each in parse_url(url)]

    template = "failover:(tcp://u:${P}@a,tcp://u:${P}@b)"
    assert read(expand(template, {"P": password}, pytest.fail)) == [password] * 2
    assert read(f"amqp://u:{quote(password)}@a/v") == [password]


def test_a_password_may_be_written_with_url_characters():
    (url,) = parse_url("amqp://u:a/b@c#d?e:f@host/%2F")
    assert (url.password.get_secret_value(), url.host, url.vhost) == ("a/b@c#d?e:f", "host", "/")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_a_file_saved_another_way_reads_the_same(tmp_path, encoding, newline):
    path = Path(shutil.copy(HERE / "site.yaml", tmp_path))
    clean = load_settings(path, ENVIRON)
    path.write_text(normalize("NFD", path.read_text("utf-8")), encoding, newline=newline)
    assert load_settings(path, ENVIRON) == clean


def test_a_client_finds_the_address_without_any_secret(tmp_path):
    path = tmp_path / "site.yaml"
    path.write_text("fleet_key: ${UNSET}\nhttp:\n  listen: 0.0.0.0:9\n  token: ${UNSET}\n")
    assert listen_url(path) == "http://127.0.0.1:9"


@pytest.mark.parametrize("path", sorted((HERE / "bad").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_bad_file_gives_every_error_at_its_line(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    expected = {n: line.partition("# expect: ")[2] for n, line in lines if "# expect: " in line}
    with pytest.raises(ConfigError) as raised:
        load_settings(path, ENVIRON)
    assert [problem.line for problem in raised.value.problems] == list(expected)
    for problem in raised.value.problems:
        assert str(problem).startswith(f"{path}:{problem.line}: ")
        assert expected[problem.line] in str(problem)
    assert "hunter2" not in str(raised.value)

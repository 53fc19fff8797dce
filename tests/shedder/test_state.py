import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

from shedder.records.writer import Records
from shedder.state import StateError, open_store, stored_token
from shedder.state.store import META, Unreachable
from simulations.servers.base import free_port


def test_rows_come_back_in_order_within_their_table_and_range(any_store):
    any_store.write({("t", key): key.encode() for key in ("c", "a", "é", "b")} | {("u", "a"): b""})
    any_store.write({("t", "b"): None, ("t", "c"): b"new"})
    assert any_store.read("t") == [("a", b"a"), ("c", b"new"), ("é", "é".encode())]
    assert any_store.read("t", "b", "c") == [("c", b"new")]
    assert any_store.read("t", end="c", last=1) == [("c", b"new")]
    assert any_store.read("t", last=0) == []
    any_store.drop("t", "c")
    assert [key for key, _ in any_store.read("t")] == ["c", "é"]
    assert any_store.read("u") == [("a", b"")]


def test_the_token_is_generated_once(any_store):
    token = any_store.prepare(None)
    assert len(token) >= 32
    assert any_store.prepare("another") == token


def test_an_unknown_format_is_refused_and_left_as_it_is(any_store):
    any_store.write({(META, "format"): b"2", ("t", "k"): b"v"})
    with pytest.raises(StateError, match="format"):
        any_store.prepare(None)
    assert any_store.read(META) == [("format", b"2")]
    assert any_store.get("t", "k") == b"v"


def test_a_folder_is_private_and_locked_against_a_second_agent(tmp_path):
    folder = tmp_path / "state"
    first, second, other_site = (open_store(folder, site, "main") for site in "aab")
    with closing(first):
        assert first.claim("one", 1)
        first.prepare(None)
        assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.iterdir()))
    with pytest.raises(StateError, match="another agent is running"):
        second.claim("two", 1)
    assert other_site.claim("three", 1)
    first.release("one")
    assert second.claim("two", 1)
    second.release("two"), other_site.release("three")


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "a.main.db").write_text("not a database, though long enough to have a header")
    with pytest.raises(StateError, match=r"a\.main\.db"):
        stored_token(tmp_path, "a", "main")


def test_looking_for_the_token_creates_nothing_and_imports_little(tmp_path):
    code = (
        "import sys, pathlib; from shedder.state import stored_token;"
        "assert stored_token(pathlib.Path(sys.argv[1]), 'a', 'main') is None;"
        "assert not {'redis', 'pydantic', 'asyncio', 'reactivex'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "state"], check=True)
    assert not list(tmp_path.iterdir())


def test_one_of_a_pair_holds_the_lease(shared_redis):
    with closing(open_store(shared_redis.url, "lease", "main")) as store:
        assert store.claim("one", 60) and store.claim("one", 60)
        assert not store.claim("two", 60)
        store.release("two")
        assert store.rival("two") and not store.rival("one")
        store.release("one")
        assert store.claim("two", 60)


def test_an_absent_redis_is_named_without_its_password():
    with pytest.raises(Unreachable, match=r"127\.0\.0\.1") as raised:
        stored_token(f"redis://:hunter2@127.0.0.1:{free_port()}", "a", "main")
    assert "hunter2" not in str(raised.value)


async def test_a_takeover_in_the_middle_of_a_write_crashes_nothing(tmp_path):
    with closing(open_store(tmp_path, "a", "main")) as store:
        records = Records(store, "owner")
        records.put("services", "orders", b"")
        writing = asyncio.create_task(records.close())
        await asyncio.sleep(0)
        records.disown()
        await writing
        assert records.problem is None

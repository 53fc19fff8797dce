import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from simulations.proxy import LOOPBACK, Proxy


@contextmanager
def linked(**link):
    with (
        socket.create_server((LOOPBACK, 0)) as listener,
        Proxy(listener.getsockname()[1], **link) as proxy,
        socket.create_connection((LOOPBACK, proxy.port), timeout=30) as client,
        listener.accept()[0] as server,
    ):
        server.settimeout(30)
        yield proxy, client, server


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def assert_silent(sock):
    sock.settimeout(0.1)
    with pytest.raises(TimeoutError):
        sock.recv(1)
    sock.settimeout(30)


def test_bytes_arrive_whole_before_the_close_and_no_sooner_than_the_link_allows():
    data = os.urandom(1_000_000)
    with linked(rtt=0.2, bits_per_second=40e6) as (proxy, client, server):
        with ThreadPoolExecutor() as pool:
            received = pool.submit(read_to_end, server)
            began = time.monotonic()
            client.sendall(data)
            client.close()
            assert received.result() == data
        assert time.monotonic() - began >= 0.1 + 0.2
        assert (proxy.bytes_up, proxy.bytes_down) == (len(data), 0)


def test_a_one_way_cut_holds_that_way_until_it_heals():
    with linked() as (proxy, client, server):
        proxy.cut("up")
        client.sendall(b"up")
        server.sendall(b"down")
        assert client.recv(9) == b"down"
        assert_silent(server)
        proxy.heal()
        assert server.recv(9) == b"up"


def test_a_black_hole_hides_a_close():
    with linked() as (proxy, client, server):
        proxy.cut()
        client.close()
        assert_silent(server)
        proxy.heal()
        assert server.recv(1) == b""


def test_a_sender_is_held_back_when_nothing_leaves():
    with linked(bits_per_second=1e6) as (proxy, client, _):
        proxy.cut()
        client.settimeout(0.5)
        with pytest.raises(TimeoutError):
            client.sendall(bytes(64 << 20))


def test_a_reset_loses_what_is_under_way():
    with linked() as (proxy, client, server):
        proxy.cut()
        client.sendall(b"lost")
        proxy.reset()
        proxy.heal()
        for end in (client, server):
            with pytest.raises(ConnectionResetError):
                end.recv(1)

import httpx
import pytest
from starlette.responses import JSONResponse

from console.api.guard import MAX_BODY_BYTES, Guard

TOKEN = "the-agent's-own-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PRIVATE = ["/", "/docs", "/openapi.json", "/static/page.js", "/v1/fleet"]


async def echo(scope, receive, send):
    await JSONResponse(len((await receive())["body"]))(scope, receive, send)


async def ask(method, path, loopback=True, token=TOKEN, **request):
    transport = httpx.ASGITransport(Guard(echo, lambda: token, loopback))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:1") as client:
        return await client.request(method, path, **request)


async def status(*arguments, **request):
    return (await ask(*arguments, **request)).status_code


@pytest.mark.parametrize("host", ["127.0.0.1:1", "localhost:1", "[::1]:1", "localhost"])
async def test_on_loopback_anyone_may_read(host):
    assert await status("GET", "/v1/fleet", headers={"Host": host}) == 200


@pytest.mark.parametrize("method", ["POST", "DELETE", "PUT"])
async def test_a_change_needs_the_bearer_token(method):
    assert await status(method, "/v1/pause", headers=BEARER) == 200
    assert await status(method, "/v1/pause") == 401
    assert await status(method, "/v1/pause", auth=("", TOKEN)) == 401
    for wrong in (b"Bearer ", b"Bearer wrong", b"Bearer \xff", b"Basic !"):
        assert await status(method, "/v1/pause", headers={"Authorization": wrong}) == 401


async def test_nothing_changes_before_there_is_a_token():
    assert await status("POST", "/v1/pause", token=None, headers={"Authorization": "Bearer"}) == 503


async def test_beyond_loopback_only_probes_and_metrics_are_open():
    for path in ("/healthz", "/readyz", "/metrics"):
        assert await status("GET", path, loopback=False) == 200
    for path in PRIVATE:
        assert await status("GET", path, loopback=False) == 401
        assert await status("GET", path, loopback=False, headers=BEARER) == 200
        assert await status("GET", path, loopback=False, auth=("anyone", TOKEN)) == 200
        assert await status("GET", path, loopback=False, auth=("anyone", "wrong")) == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:1"},
        {"Host": "127.0.0.1.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
async def test_a_rebound_name_or_a_proxy_is_not_loopback(headers):
    for path in [*PRIVATE, "/metrics"]:
        assert await status("GET", path, headers=headers) == 401


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
async def test_another_page_cannot_use_the_api(headers):
    assert await status("GET", "/v1/parked", headers=headers) == 403
    assert await status("POST", "/v1/pause", headers=headers | BEARER) == 403


async def test_the_dashboard_cannot_be_framed():
    assert "frame-ancestors 'none'" in (await ask("GET", "/")).headers["Content-Security-Policy"]


async def test_a_body_is_cut_off_at_the_limit():
    async def endless():
        while True:
            yield b"x" * 1000

    whole = await ask("POST", "/v1/events", headers=BEARER, content=b"x" * MAX_BODY_BYTES)
    assert whole.json() == MAX_BODY_BYTES
    assert await status("POST", "/v1/events", headers=BEARER, content=endless()) == 413

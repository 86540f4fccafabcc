"""The proxy on a bad network, which only a scripted API can give."""

import threading
from http.client import HTTPConnection, IncompleteRead

import httpx
import pytest

from headrace_cli.proxy.server import Proxy
from tests.support.scripted_http import API, broken_after, redirect, scripted


@pytest.fixture
def proxy_of(tmp_path):
    """Starts a proxy in front of scripted replies. Returns a function that GETs a path, and what the proxy sent."""
    running = []

    def start(*replies):
        http, sent = scripted(*replies)
        running.append(proxy := Proxy(http, API, 0, tmp_path))
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()

        def get(path):
            caller = HTTPConnection(*proxy.server_address)  # httpx would tidy the path
            try:
                caller.request("GET", path, headers={"Authorization": "Bearer mine"})
                reply = caller.getresponse()
                return reply.status, reply.read()
            finally:
                caller.close()

        return get, sent

    yield start
    for proxy in running:
        proxy.shutdown()
        proxy.server_close()


def test_the_proxy_gives_the_callers_key_to_the_api_alone(proxy_of):
    get, sent = proxy_of(redirect(), httpx.Response(200, content=iter([b"one", b"two"])))
    assert get("/v1/files/file-1/content") == (200, b"onetwo")
    assert [request.headers.get("Authorization") for request in sent] == ["Bearer mine", None]


def test_a_download_that_breaks_does_not_look_whole_through_the_proxy(proxy_of):
    get, _ = proxy_of(redirect(), broken_after(b"one"))
    with pytest.raises(IncompleteRead):
        get("/v1/files/file-1/content")


def test_the_proxy_answers_502_for_an_unreachable_api(proxy_of):
    status, body = proxy_of(httpx.ConnectError("refused"))[0]("/v1/batches")
    assert (status, b"cannot reach api.test" in body) == (502, True)


@pytest.mark.parametrize("path", ["/batches", "/v1/../other", "/v1/a/%2e%2E/b", "/v1x"])
def test_the_proxy_reaches_nothing_but_the_api(proxy_of, path):
    get, sent = proxy_of()
    assert (get(path)[0], sent) == (404, [])

import os
import socket

import httpx
import openai
import pytest

from tests.support.proxy import running_proxy

LARGE = os.urandom(18 << 20)


@pytest.fixture(scope="module")
def proxy(stack):
    with running_proxy(stack.env) as (base_url, _):
        yield base_url


@pytest.fixture
def client(stack, proxy):
    with openai.OpenAI(base_url=proxy, api_key=stack.info["api_key"], max_retries=0) as client:
        yield client


def test_a_file_too_large_for_lambda_goes_up_and_comes_down_without_a_redirect(client, proxy):
    expiry = {"anchor": "created_at", "seconds": 3600}
    file = client.files.create(file=("größe.jsonl", LARGE), purpose="batch", expires_after=expiry)
    assert (file.filename, file.bytes, file.expires_at - file.created_at) == ("größe.jsonl", len(LARGE), 3600)
    reply = httpx.get(f"{proxy}/files/{file.id}/content", headers=client.auth_headers, trust_env=False, timeout=60)
    assert (reply.status_code, reply.content == LARGE) == (200, True)


def test_everything_else_passes_through(client):
    file = client.files.create(file=b"{}\n", purpose="batch")
    assert client.files.content(file.id).content == b"{}\n"
    assert [each.id for each in client.files.list(limit=1).data] == [file.id]
    assert client.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(file.id)


@pytest.mark.parametrize("content", [b"", b"{}\n"])
def test_a_chunked_upload_is_taken(client, proxy, content):
    fields = {"purpose": "batch", "expires_after.anchor": "created_at", "expires_after.seconds": "3600"}
    form = httpx.Request("POST", proxy, data=fields, files={"file": ("in.jsonl", content)})
    headers = client.auth_headers | {"Content-Type": form.headers["Content-Type"]}
    reply = httpx.post(f"{proxy}/files", content=iter(form.stream), headers=headers, trust_env=False, timeout=60)
    assert client.files.content(reply.json()["id"]).content == content
    assert reply.json()["expires_at"] - reply.json()["created_at"] == 3600


@pytest.mark.parametrize("chunks", [b"zz\r\n", b"5\r\nab"], ids=["malformed", "cut short"])
def test_a_body_that_is_not_whole_is_a_400(client, proxy, chunks):
    head = f"POST /v1/batches HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer {client.api_key}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(proxy).port)) as caller, caller.makefile("rb") as reply:
        caller.sendall(head.encode() + b"Transfer-Encoding: chunked\r\n\r\n" + chunks)
        caller.shutdown(socket.SHUT_WR)
        assert reply.read().startswith(b"HTTP/1.1 400 ")


def test_a_large_upload_is_refused_in_the_apis_own_words(client):
    with pytest.raises(openai.BadRequestError, match="purpose"):
        client.files.create(file=LARGE[: 5 << 20], purpose="fine-tune")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").files.create(file=LARGE, purpose="batch")


def test_the_key_may_come_as_azures_client_sends_it(client, proxy):
    assert httpx.get(f"{proxy}/batches", headers={"api-key": client.api_key}, trust_env=False).status_code == 200


def test_the_proxy_lends_its_key_to_nobody(proxy):
    assert httpx.get(f"{proxy}/batches", trust_env=False).status_code == 401

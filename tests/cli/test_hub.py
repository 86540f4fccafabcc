import hashlib

import httpx
import pytest

from headrace import downloads
from headrace_cli.hub import Hub, HubFile
from headrace_cli.problems import Problem

WEIGHTS = bytes(range(200))
FILE = HubFile("org/model", "c0ffee", "weights.bin", len(WEIGHTS), hashlib.sha256(WEIGHTS).hexdigest())


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))


def hub(respond):
    return Hub(httpx.Client(base_url="http://hub.invalid", transport=httpx.MockTransport(respond)))


def sixty_bytes_at_a_time(request):
    start = int(request.headers.get("Range", "bytes=0-")[6:-1])

    def parts():
        yield WEIGHTS[start : start + 60]
        if start + 60 < len(WEIGHTS):
            raise httpx.ReadError("reset")

    return httpx.Response(206 if start else 200, content=parts())


def test_files_come_from_every_page_of_one_commit():
    def respond(request):
        if request.url.path == "/api/models/org/model/revision/main":
            return httpx.Response(200, json={"sha": "c0ffee"})
        assert request.url.path == "/api/models/org/model/tree/c0ffee"
        if "cursor" in request.url.params:
            return httpx.Response(
                200, json=[{"type": "file", "path": FILE.path, "size": 200, "lfs": {"oid": FILE.sha256}}]
            )
        link = {"Link": '<http://elsewhere.invalid/tree?cursor=2>; rel="next"'}
        return httpx.Response(200, json=[{"type": "directory", "path": "onnx", "size": 0}], headers=link)

    assert hub(respond).files("org/model") == [FILE]


def test_a_model_that_cannot_be_had_names_the_fix():
    with pytest.raises(Problem, match=r"org/model from hub\.invalid: HTTP 401.*HF_TOKEN"):
        hub(lambda _: httpx.Response(401)).files("org/model")


@pytest.mark.parametrize("respond", [sixty_bytes_at_a_time, lambda _: httpx.Response(200, content=WEIGHTS)])
def test_a_stream_starts_at_its_offset_through_resets_and_without_range_support(respond):
    assert b"".join(hub(respond).stream(FILE, 30)) == WEIGHTS[30:]


def test_an_interrupted_download_carries_on(tmp_path):
    def dies_after_the_first(request):
        return httpx.Response(503) if "Range" in request.headers else sixty_bytes_at_a_time(request)

    def never_from_the_start(request):
        assert "Range" in request.headers
        return sixty_bytes_at_a_time(request)

    with pytest.raises(Problem, match="HTTP 503"):
        hub(dies_after_the_first).download(FILE, tmp_path)
    assert not (tmp_path / FILE.path).exists()
    assert hub(never_from_the_start).download(FILE, tmp_path).read_bytes() == WEIGHTS


def test_a_damaged_download_is_not_kept(tmp_path):
    with pytest.raises(Problem, match="damaged"):
        hub(lambda _: httpx.Response(200, content=bytes(200))).download(FILE, tmp_path)
    assert not list(tmp_path.iterdir())

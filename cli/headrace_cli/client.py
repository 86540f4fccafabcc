"""The Files and Batches API, as the commands use it. Every failure is a Problem."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from headrace.domain.batch_view import BatchObject
from headrace_cli.connection import Connection, base_url_from_environment, key_from_environment, open_http
from headrace_cli.replies import Json, decode_batch, decode_json
from headrace_cli.uploads import upload_file


class _ResultsPage(msgspec.Struct):
    data: list[msgspec.Raw]
    has_more: bool
    last_id: str | None = None


class Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def upload(self, path: Path, sent: Callable[[int], None] = lambda _: None, **fields: object) -> Json:
        """Upload a file of any size, and return the File. `fields` are the Upload's, such as `expires_after`."""
        return upload_file(self._connection, path, fields, sent)

    def download(self, file_id: str) -> Iterator[bytes]:
        return self._connection.stream(f"/files/{_segment(file_id)}/content")

    def lines(self, file_id: str | None) -> Iterator[bytes]:
        """The lines of a result file, each with its LF. A batch's null file id has none."""
        pending = bytearray()
        for chunk in self.download(file_id) if file_id else ():
            whole, newline, rest = chunk.rpartition(b"\n")
            if newline:
                yield from b"".join((pending, whole, newline)).splitlines(keepends=True)
                pending.clear()
            pending += rest

    def delete_file(self, file_id: str) -> None:
        self._connection.delete(f"/files/{_segment(file_id)}")

    def create(
        self,
        input_file_id: str,
        endpoint: str,
        *,
        completion_window: str = "24h",
        on_invalid_line: str = "fail",
        metadata: Mapping[str, str] | None = None,
    ) -> BatchObject:
        body = {
            "input_file_id": input_file_id,
            "endpoint": endpoint,
            "completion_window": completion_window,
            "on_invalid_line": on_invalid_line,
            "metadata": metadata or None,
        }
        return _batch(self._connection.post("/batches", body))

    def retrieve(self, batch_id: str) -> BatchObject:
        return _batch(self._connection.get(f"/batches/{_segment(batch_id)}"))

    def cancel(self, batch_id: str) -> BatchObject:
        return _batch(self._connection.post(f"/batches/{_segment(batch_id)}/cancel", {}))

    def retry(self, batch_id: str) -> BatchObject:
        return _batch(self._connection.post(f"/batches/{_segment(batch_id)}/retry", {}))

    def batches(self, page: int = 100) -> Iterator[BatchObject]:
        """Newest first."""
        after = None
        while True:
            reply = decode_json(self._connection.get("/batches", limit=page, after=after), "data")
            yield from map(decode_batch, reply["data"])
            if not reply.get("has_more"):
                return
            after = reply["last_id"]

    def results_so_far(self, batch_id: str) -> Iterator[bytes]:
        """Answers and errors together, in input order, each line with its LF."""
        after = None
        while True:
            content = self._connection.get(f"/batches/{_segment(batch_id)}/results", limit=1000, after=after)
            page = msgspec.json.decode(content, type=_ResultsPage)  # raw, so that numbers stay as the model wrote them
            yield from (bytes(line) + b"\n" for line in page.data)
            if not page.has_more:
                return
            after = page.last_id


@contextmanager
def open_client(base_url: str | None = None, key: str | None = None) -> Iterator[Client]:
    """By default, as HEADRACE_BASE_URL and HEADRACE_API_KEY say."""
    base_url, key = base_url or base_url_from_environment(), key or key_from_environment()
    with open_http() as http:
        yield Client(Connection(http, base_url, key))


def _batch(content: bytes) -> BatchObject:
    return decode_batch(decode_json(content, "id"))


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace").replace(".", "%2E")

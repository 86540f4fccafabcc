"""The proxy's server. It holds no key: each caller's own is forwarded, to the API and to nowhere else."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from headrace_cli.proxy.bodies import BadBody, Form, declared_length, pieces, read_form
from headrace_cli.terminal import say
from headrace_client.connection import Connection, Refused, unreachable
from headrace_client.errors import HeadraceError
from headrace_client.uploads import upload_file

DIRECT_BYTES = 4 << 20  # a form up to this size is the API's own business
BODY_BYTES = 10 << 20  # API Gateway takes no more

_HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    )
)
_NOT_FORWARDED = _HOP_BY_HOP | {"content-length", "expect", "host"}
_NOT_RELAYED = _HOP_BY_HOP | {"date", "server"}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, http: httpx.Client, upstream: str, port: int, spool: Path) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.http, self.upstream, self.spool = http, upstream, spool

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"


class _Declined(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class _Handler(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    timeout = 600
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Once a reply has begun, hanging up is the only way to say that it is not whole.
        with suppress(OSError, httpx.HTTPError):
            super().handle()

    def _serve(self) -> None:
        body: Iterator[bytes] = iter(())
        try:
            length = declared_length(self.headers)
            body = pieces(self.rfile, length)
            response = self._answer(body, length)
        except _Declined as declined:
            response = _error(declined.status, str(declined), declined.code)
        except BadBody as fault:
            response, self.close_connection = _error(400, str(fault)), True
        except Refused as refusal:
            ours = "Authorization" in refusal.response.request.headers
            response = _as_sent(refusal.response) if ours else _error(502, str(refusal))
        except HeadraceError as problem:
            response = _error(502, f"headrace proxy: {problem}")
        except OSError as error:
            response = _error(500, f"headrace proxy cannot hold the file: {error.strerror or error}. Check TMPDIR.")
        with closing(response):
            with suppress(BadBody):
                deque(body, 0)  # a client that is still sending would see a reset in place of the reply
            self._relay(response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _answer(self, body: Iterator[bytes], length: int | None) -> httpx.Response:
        path, mark, query = self.path.partition("?")
        # No dot segments, which would lead out from under the API's own path.
        if not re.fullmatch(r"/v1(/(?!(\.|%2[eE]){1,2}(/|$))[!-.0-~]*)+", path) or not query.isascii():
            raise _Declined(404, f"There is no such route. Use {self.server.base_url} as the base URL.")
        scheme, _, key = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (key := key.strip()) or not (key.isascii() and key.isprintable()):
            raise _Declined(401, "Send your own key, as Authorization: Bearer KEY.", "invalid_api_key")
        if (self.command, path) == ("POST", "/v1/files") and (length is None or length > DIRECT_BYTES):
            return self._upload(Connection(self.server.http, self.server.upstream, key), body)
        return self._forward(path.removeprefix("/v1") + mark + query, body)

    def _upload(self, connection: Connection, body: Iterator[bytes]) -> httpx.Response:
        connection.get("/models")  # only a valid key may fill the disk
        with TemporaryDirectory(dir=self.server.spool) as folder:
            form = read_form(self.headers.get("Content-Type", ""), body, path := Path(folder, "file"))
            return _json(200, upload_file(connection, path, _upload_fields(form), lambda _: None))

    def _forward(self, target: str, body: Iterator[bytes]) -> httpx.Response:
        content = bytearray()
        for piece in body:
            content += piece
            if len(content) > BODY_BYTES:
                raise _Declined(413, "Only files.create takes a body of this size. Send parts of up to 4 MiB.")
        http, url = self.server.http, self.server.upstream + target
        headers = [
            (name.encode("latin-1"), value.encode("latin-1"))
            for name, value in self.headers.items()
            if name.lower() not in _NOT_FORWARDED
        ]
        try:
            response = http.send(
                http.build_request(self.command, url, headers=headers, content=bytes(content)), stream=True
            )
            if self.command == "GET" and response.has_redirect_location:
                response.close()
                url = str(response.url.join(response.headers["location"]))
                wanted = [(name, value) for name, value in headers if name.lower() == b"range"]
                response = http.send(http.build_request("GET", url, headers=wanted), stream=True)
        except httpx.RequestError as error:
            raise unreachable(url, error) from error
        except httpx.InvalidURL as error:
            raise _Declined(400, f"{error}.") from error
        return response

    def _relay(self, response: httpx.Response) -> None:
        self.send_response(response.status_code)
        for name, value in response.headers.raw:
            if name.decode().lower() not in _NOT_RELAYED:
                self.send_header(name.decode(), value.decode("latin-1"))
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        chunked = has_body and "content-length" not in response.headers
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        for piece in filter(None, response.iter_raw() if has_body else ()):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        say(format % args)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        say(f"{self.requestline.rpartition(' ')[0]} {code}")


def _upload_fields(form: Form) -> dict[str, object]:
    """The API judges them, so that its messages are the same for a file of any size."""
    fields: dict[str, object] = {"filename": form.filename, "purpose": form.fields.get("purpose")}
    anchor, seconds = (form.fields.get(f"expires_after[{name}]") for name in ("anchor", "seconds"))
    if anchor or seconds:
        number = int(seconds) if seconds and re.fullmatch(r"[0-9]{1,18}", seconds) else seconds
        fields["expires_after"] = {"anchor": anchor, "seconds": number}
    return fields


def _error(status: int, message: str, code: str | None = None) -> httpx.Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return _json(status, {"error": {"message": message, "type": kind, "param": None, "code": code}})


def _json(status: int, value: object) -> httpx.Response:
    return _reply(status, json.dumps(value).encode(), "application/json")


def _as_sent(read: httpx.Response) -> httpx.Response:
    return _reply(read.status_code, read.content, read.headers.get("content-type", "application/json"))


def _reply(status: int, content: bytes, kind: str) -> httpx.Response:
    headers = {"Content-Type": kind, "Content-Length": str(len(content))}
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(content))

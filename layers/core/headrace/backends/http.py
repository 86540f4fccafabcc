"""A server that speaks OpenAI's routes: vLLM, SGLang, TGI, llama-server, Ollama."""

from contextlib import nullcontext
from dataclasses import replace

import aiohttp
import msgspec

from headrace.backends.exchange import exchange
from headrace.backends.gauges import read_load
from headrace.backends.protocol import Turn
from headrace.domain.replies import Load, NoReply, Reply

LISTING_SECONDS = 10
GAUGES_SECONDS = 2
SHORTEST_SECRET = 8  # a shorter key is a placeholder such as EMPTY, and would match ordinary words


class _Listed(msgspec.Struct):
    id: str
    aliases: list[str] | None = None  # llama-server's


class _Listing(msgspec.Struct):
    data: list[_Listed]


class HttpBackend:
    def __init__(self, session: aiohttp.ClientSession, url: str, api_key: str | None) -> None:
        self._session = session
        self._url = url
        self._key = (api_key or "").strip()
        self._authorization = {"Authorization": f"Bearer {self._key}"} if self._key else {}

    async def send(
        self,
        endpoint: str,
        body: bytes,
        request_id: str,
        seconds: float,
        turn: Turn = nullcontext,
        *,
        fresh: bool = False,
    ) -> Reply | NoReply:
        headers = {"Content-Type": "application/json", "X-Request-Id": request_id, **self._authorization}
        url = self._url + endpoint.removeprefix("/v1")
        reply = await exchange(self._session, url, headers, body, seconds, turn=turn, fresh=fresh)
        if isinstance(reply, Reply) and reply.status >= 300 and len(self._key) >= SHORTEST_SECRET:
            # Some gateways quote the key that they refuse, and errors end up in owners' files.
            return replace(reply, body=reply.body.replace(self._key.encode(), b"[key]"))
        return reply

    async def served_names(self) -> list[str] | None:
        reply = await exchange(
            self._session, f"{self._url}/models", self._authorization, None, LISTING_SECONDS, fresh=True
        )
        if isinstance(reply, NoReply) or reply.status != 200:
            return None
        try:
            listing = msgspec.json.decode(reply.body, type=_Listing)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        return [name for listed in listing.data for name in (listed.id, *(listed.aliases or ()))] or None

    async def load(self) -> Load | None:
        url = f"{self._url.removesuffix('/v1')}/metrics"
        reply = await exchange(self._session, url, self._authorization, None, GAUGES_SECONDS)
        return read_load(reply.body) if isinstance(reply, Reply) and reply.status == 200 else None

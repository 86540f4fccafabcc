"""One round of a model's check: a few real inferences, one at a time, within its cap."""

import asyncio
import time
from contextlib import nullcontext

from headrace.aws.stack import Stack
from headrace.backends.check import check
from headrace.backends.protocol import Backend, Turn
from headrace.backends.session import open_session
from headrace.domain.models import Model
from headrace.domain.replies import Load, NoReply, Reply, Trouble
from headrace.models.connect import CHECK_SECONDS, backend_for, borrowed
from headrace.models.latencies import Round

INFERENCES = 5


async def check_model(stack: Stack, model: Model, *, patience: float) -> Round:
    """Raises NoRoom."""
    found = Round()
    async with open_session() as session:
        backend = _Timed(await asyncio.to_thread(backend_for, stack, session, model))
        async with borrowed(stack, model, patience=patience):
            for _ in range(INFERENCES):
                if isinstance(trouble := await check(backend, model, min(model.timeout, CHECK_SECONDS)), Trouble):
                    found.troubles.append(trouble)
                else:
                    found.latencies.append(backend.last_seconds)
    return found


class _Timed:
    """A check also asks for the server's model names, which is no part of an inference's latency."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.last_seconds = backend, 0.0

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
        began = time.monotonic()
        reply = await self._backend.send(endpoint, body, request_id, seconds, turn, fresh=fresh)
        self.last_seconds = time.monotonic() - began
        return reply

    async def served_names(self) -> list[str] | None:
        return await self._backend.served_names()

    async def load(self) -> Load | None:
        return await self._backend.load()

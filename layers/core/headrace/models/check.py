"""One round of a model's check: a few real inferences on each replica, one at a time, within its cap."""

import asyncio
import time
from contextlib import nullcontext

from headrace.aws.stack import Stack
from headrace.backends.check import check
from headrace.backends.protocol import Backend, Turn
from headrace.backends.session import open_session
from headrace.domain.models import Model
from headrace.domain.replies import Load, NoReply, Reply, Trouble
from headrace.models.connect import CHECK_SECONDS, backends_for, borrowed, note_finding
from headrace.models.latencies import Round

INFERENCES = 5


async def check_model(stack: Stack, model: Model, *, patience: float) -> Round:
    """Of every replica, side by side. Raises NoRoom."""
    found, calls = Round(), min(len(model.replicas), model.lane_cap(0))
    room = asyncio.Semaphore(calls)

    async def check_replica(backend: _Timed, replica: Model) -> None:
        async with room:
            for _ in range(INFERENCES):
                outcome = await check(backend, replica, min(model.timeout, CHECK_SECONDS))
                if isinstance(outcome, Trouble):
                    found.troubles.append(outcome)
                else:
                    found.latencies.append(backend.last_seconds)
        await asyncio.to_thread(note_finding, stack, replica, outcome if isinstance(outcome, Trouble) else None)

    async with open_session() as session:
        backends = await asyncio.to_thread(backends_for, stack, session, model)
        async with borrowed(stack, model, calls=calls, patience=patience):
            await asyncio.gather(*map(check_replica, map(_Timed, backends), model.replicas))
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

"""Reaching a model from inside the stack, within its cap."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.deployments import endpoint_of
from headrace.aws.stack import Stack
from headrace.backends.connect import connect
from headrace.backends.protocol import Backend
from headrace.domain.lanes import Lane
from headrace.domain.leases import RENEW_AFTER
from headrace.domain.models import Model
from headrace.domain.replies import Trouble
from headrace.models.registry import secret_headers

CHECK_SECONDS = 30


def backends_for(stack: Stack, session: aiohttp.ClientSession, model: Model) -> list[Backend]:
    """One for each of `model.replicas`, in their order. It reads the model's secrets, so it blocks."""
    headers = secret_headers(stack, model)
    endpoint = endpoint_of(stack, model.name) if model.deploy else model.sagemaker_endpoint
    return [
        connect(session, replica, secret_headers=headers, sagemaker_endpoint=endpoint) for replica in model.replicas
    ]


class NoRoom(Exception):
    def __init__(self, model: Model) -> None:
        super().__init__(
            f'Every call that model "{model.name}" allows is taken by slow requests or a profile. Try again later.'
        )


@asynccontextmanager
async def borrowed(
    stack: Stack, model: Model, *, lane: int = 0, calls: int = 1, patience: float
) -> AsyncIterator[None]:
    """Borrow room for `calls` calls on a lane. Its holder, if any, gives way as its own calls end."""
    guest, blank = f"guest-{secrets.token_hex(6)}", Lane(model.name, lane)

    async def ask() -> bool:
        latest = await asyncio.to_thread(
            stack.state.upsert, blank, lambda record: record.borrow(guest, model.lane_cap(lane), calls, stack.now())
        )
        return latest.shares[guest].calls >= calls

    async def keep() -> None:
        while not (await asyncio.wait([over], timeout=RENEW_AFTER))[0]:
            with suppress(*AWS_ERRORS):  # the lease outlasts a few misses
                await ask()

    give_up_at, keeper, over = stack.now() + patience, None, asyncio.get_running_loop().create_future()
    try:
        while not await ask():
            if stack.now() >= give_up_at:
                raise NoRoom(model)
            await asyncio.sleep(0.25)
        keeper = asyncio.create_task(keep())
        yield
    finally:
        if keeper:
            over.set_result(None)
            await keeper  # a renewal that landed after the leaving would hold the room for a whole lease
        await asyncio.to_thread(stack.state.upsert, blank, lambda record: record.leave(guest))


def note_finding(stack: Stack, replica: Model, trouble: Trouble | None) -> None:
    stack.state.upsert(Lane(replica.name, 0), lambda lane: lane.note_finding(replica.address, trouble, stack.now()))

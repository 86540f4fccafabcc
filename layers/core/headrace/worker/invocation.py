"""One invocation of the worker: take a lane, keep it full, and hand it on.

Four loops run side by side. The sender makes the calls. The others keep the lane's lease, claim lines ahead of
the sender, and flush results behind it.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from random import Random

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.reads import backlogs_of
from headrace.aws.stack import Stack
from headrace.backends.protocol import Backend
from headrace.backends.session import open_session
from headrace.batches.wake_workers import wake_for_spare_shards
from headrace.domain.backlogs import running
from headrace.domain.leases import LEASE, RENEW_AFTER
from headrace.domain.models import Model
from headrace.domain.owners import Owner
from headrace.domain.results import Tally
from headrace.models.connect import backend_for
from headrace.telemetry import emit, logger
from headrace.worker.claim_buffer import ClaimBuffer
from headrace.worker.lane_lease import QUICKEST, TICK, LaneLease, take_lane
from headrace.worker.policy.timetable import Timetable
from headrace.worker.sender import Sender, Target
from headrace.worker.wakeup import Wakeup

REFRESH_SECONDS = 20  # the registry, and the metrics
LINGER = LEASE + RENEW_AFTER  # long enough to pick up the lines of a worker that has just died


async def work(stack: Stack, model_name: str, seconds: float) -> None:
    timetable = Timetable(stack.now(), seconds)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(24))
    async with open_session() as session:
        await hold_a_lane(stack, model_name, partial(backend_for, stack, session), timetable, Random())


async def hold_a_lane(
    stack: Stack, model_name: str, connect: Callable[[Model], Backend], timetable: Timetable, random: Random
) -> None:
    def find_target() -> Target | None:
        model = stack.models.usable(model_name)
        return Target(model, connect(model), min(model.timeout, timetable.longest_request)) if model else None

    if not running(await asyncio.to_thread(backlogs_of, stack, model_name), stack.now()):
        return
    target = await asyncio.to_thread(find_target)
    lane = await asyncio.to_thread(take_lane, stack, target.model, f"{random.getrandbits(48):012x}") if target else None
    if not (target and lane):
        return
    logger.info("Lane taken", lane=lane.number, worker=lane.holder)
    async with asyncio.TaskGroup() as tasks:
        sender = Sender(target, lane, tasks, stack.now, random)
        lease = LaneLease(stack, lane, sender, timetable)
        await Worker(stack, sender, lease, timetable, find_target).run(tasks)
    await lease.leave()
    # A message that came while the lane was still held has been dropped, so look once more.
    await asyncio.to_thread(wake_for_spare_shards, stack, sender.target.model)


class Worker:
    def __init__(
        self, stack: Stack, sender: Sender, lease: LaneLease, timetable: Timetable, find: Callable[[], Target | None]
    ) -> None:
        self._stack, self._sender, self._lease, self._timetable, self._find = stack, sender, lease, timetable, find
        self._now = stack.now
        self._buffer = ClaimBuffer(stack, lease.worker, sender)
        self._lane_wakeup, self._claim_wakeup, self._flush_wakeup = Wakeup(), Wakeup(), Wakeup()
        self._claiming = self._work_remains = True
        self._hungry: set[str] = set()
        self._rates: dict[str, int | None] = {}
        self._refreshed_at = self._now()
        sender.on_change, sender.is_held_back = self._notice, self._buffer.is_backed_up

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        loops = [tasks.create_task(loop()) for loop in (self._sender.run, self._keep_claiming, self._keep_flushing)]
        await self._keep_lane()
        for loop in loops:
            loop.cancel()
        self._report()

    def _notice(self) -> None:
        """Called by the sender whenever something has happened. Wakes the loop that it concerns."""
        if self._buffer.is_backed_up() or self._buffer.has_one_to_let_go:
            self._flush_wakeup.set()
        before, self._hungry = self._hungry, self._hungry_batches()
        if self._hungry - before:
            self._claim_wakeup.set()

    def _hungry_batches(self) -> set[str]:
        return set(self._sender.scheduler.hungry(self._lease.cap // 2, self._now()))

    async def _keep_lane(self) -> None:
        """Returns when there is nothing left to do here, or no right or time to do it."""
        sender, lease, busy_at = self._sender, self._lease, self._now()
        while not lease.is_fenced and (now := self._now()) < self._timetable.exit_at:
            if self._buffer.holdings:
                busy_at = now
            elif not self._claiming and (sender.retired or not self._work_remains or now > busy_at + LINGER):
                return
            if now >= self._timetable.abort_at:
                sender.abort(lambda _: True)
            was_retired = sender.retired
            try:
                await lease.renew(work_remains=self._work_remains)
            except AWS_ERRORS as error:
                logger.warning("The lane could not be renewed", error=str(error))
            if sender.retired and not was_retired:
                self._flush_wakeup.set()  # the successor is waiting for the freed lines
            else:
                await self._lane_wakeup.wait(lease.pause())

    async def _keep_claiming(self) -> None:
        pause = QUICKEST
        while True:
            self._claiming = True
            try:
                gained = await self._look_for_work()
            except AWS_ERRORS as error:
                logger.warning("The backlogs could not be read", error=str(error))
                await asyncio.sleep(TICK)
                continue
            self._claiming = False
            if not self._buffer.holdings:
                self._lane_wakeup.set()
            # What a predecessor is about to free turns up within moments, so look again soon, then less often.
            pause = QUICKEST if gained else min(pause * 2, TICK)
            await self._claim_wakeup.wait(pause if self._hungry else TICK)

    async def _look_for_work(self) -> bool:
        sender = self._sender
        backlogs = await asyncio.to_thread(backlogs_of, self._stack, sender.target.model.name)
        wanted = {backlog.batch_id for backlog in backlogs if backlog.is_wanted(self._now())}
        if any(holding.backlog.batch_id not in wanted for holding in self._buffer.holdings):
            sender.abort(lambda job: job.batch_id not in wanted)
        turn = running(backlogs, self._now())
        self._work_remains = bool(turn)
        await self._refresh({backlog.owner for backlog in turn})
        sender.serve([] if sender.retired or self._lease.is_fenced else turn)
        self._hungry = self._hungry_batches()
        return await self._buffer.claim([backlog for backlog in turn if backlog.batch_id in self._hungry])

    async def _refresh(self, owners: set[str]) -> None:
        """Learn new owners' rates at once, and every so often all that the operator may have changed."""
        stack, sender = self._stack, self._sender
        if self._now() >= self._refreshed_at + REFRESH_SECONDS:
            self._refreshed_at, self._rates = self._now(), {}
            self._report()
            with suppress(*AWS_ERRORS):  # the settings in hand will do until the next time
                if target := await asyncio.to_thread(self._find):
                    sender.retarget(target)
                await asyncio.to_thread(wake_for_spare_shards, stack, sender.target.model)
        if unknown := sorted(owners - self._rates.keys()):
            found = await asyncio.to_thread(stack.registry.get_many, map(Owner.at, unknown))
            self._rates |= dict.fromkeys(unknown) | {owner.name: owner.requests_per_minute for owner in found}
        paced = {owner: rate for owner, rate in self._rates.items() if rate}
        sender.scheduler.set_paces(paced, sender.target.model.lanes, self._now())

    async def _keep_flushing(self) -> None:
        while True:
            await self._flush_wakeup.wait(TICK)
            if self._lease.is_fenced or not self._buffer.holdings:
                continue
            if not await self._buffer.flush():
                await asyncio.sleep(TICK / 2)
            self._sender.look_again()  # it may have been held back
            if not self._buffer.holdings:
                self._claim_wakeup.set()

    def _report(self) -> None:
        model, errors = self._sender.target.model.name, self._sender.errors
        done, self._buffer.flushed = self._buffer.flushed, Tally()
        counts = {"Lines": done.lines, "FailedLines": done.failed}
        emit(counts | {"InputTokens": done.input_tokens, "OutputTokens": done.output_tokens}, model=model)
        while errors:
            kind, count = errors.popitem()
            emit({"Errors": count}, model=model, kind=kind)

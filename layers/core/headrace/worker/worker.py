"""The worker, in Lambda and in a runner alike: it keeps a lane full for as long as its lease lasts.

Six loops run side by side. The sender makes the calls. The others keep the lease, claim lines ahead of the sender,
fetch their files, flush results behind it, and count those toward their owners' budgets.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from headrace.batches.lookup import backlogs_of
from headrace.batches.shards.backlog import Backlog, running
from headrace.batches.steering.controls import Steering
from headrace.batches.steering.wake_workers import wake_for_spare_shards
from headrace.store.clients import AWS_ERRORS
from headrace.store.leases import LEASE, RENEW_AFTER
from headrace.store.stack import Stack
from headrace.telemetry import logger
from headrace.worker.claim_buffer import ClaimBuffer
from headrace.worker.files.fetcher import Fetcher
from headrace.worker.runtime import QUICKEST, TICK
from headrace.worker.sender import Sender, Target
from headrace.worker.steering_watch import SteeringWatch

REFRESH_SECONDS = 20  # the registry, and the metrics
LINGER = LEASE + RENEW_AFTER  # long enough to pick up the lines of a worker that has just died
THREADS = 24  # for its calls to AWS

FindTarget = Callable[[], Awaitable[Target | None]]


class Lease(Protocol):
    """A worker's right to send. It tells the sender what it may do, and when to retire."""

    worker: str

    @property
    def is_fenced(self) -> bool:
        """Whether another worker may soon take its place, so that it must neither send nor write."""

    @property
    def is_out_of_time(self) -> bool: ...

    @property
    def place(self) -> tuple[int, int]:
        """Its number among the lanes that divide an owner's pace, and how many those are."""

    def takes(self, backlog: Backlog, steering: Steering) -> bool: ...

    async def renew(self, *, work_remains: bool, late_by: float) -> None: ...

    def pause(self) -> float:
        """How long until the next renewal."""


class Worker:
    def __init__(self, stack: Stack, sender: Sender, lease: Lease, find_target: FindTarget) -> None:
        runtime = sender.runtime
        self._stack, self._sender, self._lease, self._find_target = stack, sender, lease, find_target
        self._now, self._tasks, self._wakeups, self._meter = stack.now, runtime.tasks, runtime.wakeups, runtime.meter
        self._holdings = sender.holdings
        self._buffer = ClaimBuffer(stack, lease.worker, sender)
        self._fetcher = Fetcher(stack, sender)
        self._claiming = self._work_remains = True
        self._steering = SteeringWatch(stack)
        self._refreshed_at = self._now()

    async def run(self) -> None:
        chores = self._sender.run, self._fetcher.run, self._keep_claiming, self._keep_flushing, self._keep_counting
        loops = [self._tasks.create_task(chore()) for chore in chores]
        await self._keep_lane()
        for loop in loops:
            loop.cancel()
        self._meter.report()

    async def _keep_lane(self) -> None:
        """Returns when there is nothing left to do here, or no right or time to do it."""
        sender, lease, busy_at, late_by = self._sender, self._lease, self._now(), 0.0
        while not (lease.is_fenced or lease.is_out_of_time):
            now = self._now()
            if self._holdings:
                busy_at = now
            elif not self._claiming and (sender.retired or not self._work_remains or now > busy_at + LINGER):
                return
            was_retired = sender.retired
            try:
                await lease.renew(work_remains=self._work_remains, late_by=late_by)
            except AWS_ERRORS as error:
                logger.warning("The lane could not be renewed", error=str(error))
            if sender.retired and not was_retired:
                self._wakeups.flushing.set()  # the successor is waiting for the freed lines
            else:
                due_at = self._now() + (pause := lease.pause())
                await self._wakeups.lane.wait(pause)
                late_by = self._now() - due_at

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
            if not self._holdings and (self._sender.retired or not self._work_remains):
                self._wakeups.lane.set()
            # What a predecessor is about to free turns up within moments, so look again soon, then less often.
            pause = QUICKEST if gained else min(pause * 2, TICK)
            await self._wakeups.claiming.wait(pause if self._sender.hungry() else TICK)

    async def _look_for_work(self) -> bool:
        sender = self._sender
        backlogs = await asyncio.to_thread(backlogs_of, self._stack, sender.target.model.name)
        wanted = {backlog.batch_id: backlog for backlog in backlogs if backlog.is_wanted(self._now())}
        if any(holding.backlog.batch_id not in wanted for holding in self._holdings):
            sender.abort(lambda line: line.batch_id not in wanted)
        # A batch that is held is only no longer served, so its calls in flight finish.
        steering = await self._steering.over(list(wanted.values()))
        sendable = [it for it in steering.sendable(wanted.values(), self._now()) if self._lease.takes(it, steering)]
        turn = running(sendable, sender.fresh_lines(), sender.appetite, steering.priority)
        self._work_remains = bool(turn)
        sender.serve([] if self._lease.is_fenced else turn)
        sender.steer(steering, *self._lease.place)
        await self._refresh()
        hungry = sender.hungry()
        return await self._buffer.claim([backlog for backlog in turn if backlog.batch_id in hungry])

    async def _refresh(self) -> None:
        """Learn every so often of the model's new settings."""
        if self._now() >= self._refreshed_at + REFRESH_SECONDS:
            self._refreshed_at = self._now()
            self._meter.report()
            with suppress(*AWS_ERRORS):  # the settings in hand will do until the next time
                if target := await self._find_target():
                    self._sender.retarget(target)
                await asyncio.to_thread(wake_for_spare_shards, self._stack, self._sender.target.model)

    async def _keep_counting(self) -> None:
        while True:
            await self._wakeups.counting.wait(REFRESH_SECONDS)
            if await self._steering.count_budgets(self._sender.target.model.price):
                self._wakeups.claiming.set()
                await asyncio.sleep(TICK / 2)

    async def _keep_flushing(self) -> None:
        """Results are written once a tick, however often shards end in between, so that more of them share a row."""
        clock = asyncio.get_running_loop().time
        due_at = clock() + TICK
        while True:
            await self._wakeups.flushing.wait(due_at - clock())
            is_time = clock() + QUICKEST >= due_at  # a timer may fire a little early
            all_results = is_time or self._holdings.is_backed_up()
            if self._holdings and not self._lease.is_fenced:
                await self._flush(all_results=all_results)
            if all_results:
                due_at = clock() + TICK

    async def _flush(self, *, all_results: bool) -> None:
        if not await self._buffer.flush(all_results=all_results):
            await asyncio.sleep(TICK / 2)
        self._sender.look_again()  # it may have been held back
        self._wakeups.counting.set()
        if not self._holdings:
            self._wakeups.claiming.set()

"""One invocation of the worker: take a lane, keep it full, and hand it on.

Five loops run side by side. The sender makes the calls. The others keep the lane's lease, claim lines ahead of
the sender, flush results behind it, and count those toward their owners' budgets.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.reads import backlogs_of
from headrace.aws.stack import Stack
from headrace.aws.steering import sendable_backlogs
from headrace.backends.protocol import Backend
from headrace.backends.session import open_session
from headrace.batches.wake_workers import wake_for_spare_shards
from headrace.domain.backlogs import running
from headrace.domain.lanes import Lane
from headrace.domain.leases import LEASE, RENEW_AFTER
from headrace.domain.models import Model
from headrace.models.connect import backends_for
from headrace.telemetry import logger
from headrace.worker.claim_buffer import ClaimBuffer
from headrace.worker.lane_lease import QUICKEST, TICK, LaneLease, take_lane
from headrace.worker.meter import Meter
from headrace.worker.policy.holdings import Holdings
from headrace.worker.policy.timetable import Timetable
from headrace.worker.runtime import Runtime
from headrace.worker.sender import Sender, Target
from headrace.worker.steering_watch import SteeringWatch

REFRESH_SECONDS = 20  # the registry, and the metrics
LINGER = LEASE + RENEW_AFTER  # long enough to pick up the lines of a worker that has just died


@dataclass(frozen=True)
class Invocation:
    stack: Stack
    model_name: str
    connect: Callable[[Model], list[Backend]]
    timetable: Timetable
    memory: int
    random: Random

    def find_target(self) -> Target | None:
        if model := self.stack.models.usable(self.model_name):
            return Target(model, self.connect(model), min(model.timeout, self.timetable.longest_request))
        return None


async def work(stack: Stack, model_name: str, seconds: float, memory: int) -> None:
    timetable = Timetable(stack.now(), seconds)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(24))
    async with open_session() as session:
        connect = partial(backends_for, stack, session)
        await hold_a_lane(Invocation(stack, model_name, connect, timetable, memory, Random()))


async def hold_a_lane(invocation: Invocation) -> None:
    stack = invocation.stack
    if not await asyncio.to_thread(sendable_backlogs, stack, invocation.model_name):
        return
    if not (target := await asyncio.to_thread(invocation.find_target)):
        return
    name = f"{invocation.random.getrandbits(48):012x}"
    if not (lane := await asyncio.to_thread(take_lane, stack, target.model, name)):
        return
    logger.info("Lane taken", lane=lane.number, worker=lane.holder)
    async with asyncio.TaskGroup() as tasks:
        worker = Worker(invocation, lane, target, tasks)
        await worker.run()
    await worker.leave()


class Worker:
    def __init__(self, invocation: Invocation, lane: Lane, target: Target, tasks: asyncio.TaskGroup) -> None:
        stack = invocation.stack
        runtime = Runtime(tasks, stack.now, invocation.random, Meter(lane.model))
        self._stack, self._now, self._tasks = stack, stack.now, tasks
        self._find_target, self._timetable = invocation.find_target, invocation.timetable
        self._holdings, self._wakeups, self._meter = Holdings(invocation.memory), runtime.wakeups, runtime.meter
        self._sender = Sender(target, lane, self._holdings, runtime)
        self._lease = LaneLease(stack, lane, self._sender, self._timetable)
        self._buffer = ClaimBuffer(stack, self._lease.worker, self._holdings, self._sender, self._meter)
        self._claiming = self._work_remains = True
        self._steering = SteeringWatch(stack)
        self._refreshed_at = self._now()

    async def run(self) -> None:
        chores = self._sender.run, self._keep_claiming, self._keep_flushing, self._keep_counting
        loops = [self._tasks.create_task(chore()) for chore in chores]
        await self._keep_lane()
        for loop in loops:
            loop.cancel()
        self._meter.report()

    async def leave(self) -> None:
        await self._lease.leave()
        # A message that came while the lane was still held has been dropped, so look once more.
        await asyncio.to_thread(wake_for_spare_shards, self._stack, self._sender.target.model)

    async def _keep_lane(self) -> None:
        """Returns when there is nothing left to do here, or no right or time to do it."""
        sender, lease, busy_at = self._sender, self._lease, self._now()
        while not lease.is_fenced and (now := self._now()) < self._timetable.exit_at:
            if self._holdings:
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
                self._wakeups.flushing.set()  # the successor is waiting for the freed lines
            else:
                await self._wakeups.lane.wait(lease.pause())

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
            if not self._holdings:
                self._wakeups.lane.set()
            # What a predecessor is about to free turns up within moments, so look again soon, then less often.
            pause = QUICKEST if gained else min(pause * 2, TICK)
            await self._wakeups.claiming.wait(pause if self._sender.hungry() else TICK)

    async def _look_for_work(self) -> bool:
        sender = self._sender
        backlogs = await asyncio.to_thread(backlogs_of, self._stack, sender.target.model.name)
        wanted = {backlog.batch_id: backlog for backlog in backlogs if backlog.is_wanted(self._now())}
        if any(holding.backlog.batch_id not in wanted for holding in self._holdings):
            sender.abort(lambda job: job.batch_id not in wanted)
        # A batch that is held is only no longer served, so its calls in flight finish.
        steering = await self._steering.over(list(wanted.values()))
        sendable = steering.sendable(wanted.values(), self._now())
        turn = running(sendable, sender.fresh_lines(), sender.appetite, steering.priority)
        self._work_remains = bool(turn)
        sender.serve([] if self._lease.is_fenced else turn)
        sender.steer(steering, self._lease.lanes)
        await self._refresh()
        hungry = sender.hungry()
        return await self._buffer.claim([backlog for backlog in turn if backlog.batch_id in hungry])

    async def _refresh(self) -> None:
        """Learn every so often of the model's new settings."""
        if self._now() >= self._refreshed_at + REFRESH_SECONDS:
            self._refreshed_at = self._now()
            self._meter.report()
            with suppress(*AWS_ERRORS):  # the settings in hand will do until the next time
                if target := await asyncio.to_thread(self._find_target):
                    self._sender.retarget(target)
                await asyncio.to_thread(wake_for_spare_shards, self._stack, self._sender.target.model)

    async def _keep_counting(self) -> None:
        while True:
            await self._wakeups.counting.wait(REFRESH_SECONDS)
            if await self._steering.count_budgets(self._sender.target.model.price):
                self._wakeups.claiming.set()
                await asyncio.sleep(TICK / 2)

    async def _keep_flushing(self) -> None:
        while True:
            await self._wakeups.flushing.wait(TICK)
            if self._lease.is_fenced or not self._holdings:
                continue
            if not await self._buffer.flush():
                await asyncio.sleep(TICK / 2)
            self._sender.look_again()  # it may have been held back
            self._wakeups.counting.set()
            if not self._holdings:
                self._wakeups.claiming.set()

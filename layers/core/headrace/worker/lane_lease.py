"""A worker's hold on its lane.

A hand-over goes like this. The holder marks the lane as leaving, wakes a successor, and goes on sending. The
successor takes the lane. When the old holder sees that, it retires: it frees its waiting lines, and shrinks its
share of the lane as its calls end, while the successor's share grows. So the endpoint never drains.
"""

import asyncio
import math

from headrace.aws.reads import lanes_of
from headrace.aws.stack import Stack
from headrace.batches.wake_workers import wake
from headrace.domain.lanes import Lane
from headrace.domain.leases import MARGIN, RENEW_AFTER, is_safe
from headrace.domain.models import Model
from headrace.domain.quarantine import Quarantine
from headrace.telemetry import logger
from headrace.worker.policy.timetable import Timetable
from headrace.worker.sender import Permit, Sender

TICK = 1.0
QUICKEST = 0.02


def take_lane(stack: Stack, model: Model, worker: str) -> Lane | None:
    for seen in sorted(lanes_of(stack, model), key=lambda lane: not lane.leaving):
        if seen.is_free(stack.now()):
            lane = stack.state.upsert(seen, lambda lane: lane.take(worker, model.lane_cap(lane.number), stack.now()))
            if lane.holder == worker:
                return lane
    return None


class LaneLease:
    def __init__(self, stack: Stack, lane: Lane, sender: Sender, timetable: Timetable) -> None:
        self.worker = str(lane.holder)
        self._stack, self._lane, self._sender, self._timetable = stack, lane, sender, timetable
        self._successor_called_at = -math.inf
        self._shares_changed_at = stack.now()
        # A raised cap opens a lane while the others still use their old, larger parts. None until that is known.
        self._others_excess: int | None = None if sender.target.model.lanes > 1 else 0
        self._permit()

    @property
    def cap(self) -> int:
        return self._sender.target.model.lane_cap(self._lane.number)

    @property
    def is_fenced(self) -> bool:
        """Whether another worker may soon take its place, so that it must neither send nor write."""
        share = self._lane.shares.get(self.worker)
        return share is None or not is_safe(share.until, self._stack.now())

    async def renew(self, *, work_remains: bool) -> None:
        stack, sender, timetable = self._stack, self._sender, self._timetable
        if stack.now() >= timetable.last_send_at(sender.target.timeout) or not self.cap:
            sender.retire()
        if self._others_excess != 0:
            self._others_excess = await asyncio.to_thread(self._measure_others)
        leaving = stack.now() >= timetable.call_successor_at(sender.target.timeout)
        before, self._lane = self._lane, await self._write(leaving)
        now = stack.now()
        if self._lane.holder == self.worker:
            sender.learn(self._lane.endings - before.endings, now)
        else:
            sender.retire()
        if _calls(self._lane) != _calls(before) or self._lane.leaving != before.leaving:
            self._shares_changed_at = now
        self._permit()
        if leaving and work_remains and self._lane.is_free(now) and now >= self._successor_called_at + RENEW_AFTER:
            await asyncio.to_thread(wake, stack, self._lane.model)
            self._successor_called_at = now
        await self._keep_quarantine()

    async def _write(self, leaving: bool) -> Lane:
        sender, worker, cap, retired = self._sender, self.worker, self.cap, self._sender.retired
        # The sender may fill its present room while this is being written.
        needs = max(sender.in_flight, sender.permit.room)
        health, gauges, endings = sender.health(), sender.gauges(), sender.endings

        def transition(lane: Lane) -> None:
            lane.report(worker, health, gauges, leaving=leaving)
            lane.tell(worker, endings)
            if retired:
                lane.step_down(worker)
            lane.renew(worker, cap, needs, self._stack.now())

        return await asyncio.to_thread(self._stack.state.change, self._lane.key, transition)

    def _measure_others(self) -> int:
        model, now = self._sender.target.model, self._stack.now()
        others = [lane for lane in lanes_of(self._stack, model) if lane.number != self._lane.number]
        return sum(lane.excess(model.lane_cap(lane.number), now) for lane in others)

    def pause(self) -> float:
        """How long until the next renewal."""
        now, timetable, timeout = self._stack.now(), self._timetable, self._sender.target.timeout
        # A slot that passes between two workers is idle until both have looked, so then they look often.
        passing = len(self._lane.shares) > 1 or self._lane.leaving
        often = max(self._sender.round_trip / 25, (now - self._shares_changed_at) / 25, QUICKEST)
        pause = min(often, TICK) if passing else TICK
        turns = timetable.call_successor_at(timeout), timetable.last_send_at(timeout), timetable.abort_at
        return min([pause, *(max(turn - now, QUICKEST) for turn in turns if turn > now)])

    async def leave(self) -> None:
        if self.is_fenced:
            logger.warning("The lane's lease ran out, so this worker stopped", lane=self._lane.number)
        else:
            worker, endings = self.worker, self._sender.endings

            def transition(lane: Lane) -> None:
                lane.tell(worker, endings)
                lane.leave(worker)

            await asyncio.to_thread(self._stack.state.change, self._lane.key, transition)
            await self._keep_quarantine(leaving=True)
            logger.info("Lane left", lane=self._lane.number, worker=self.worker)

    async def _keep_quarantine(self, *, leaving: bool = False) -> None:
        stack, scheduler, worker = self._stack, self._sender.scheduler, self.worker
        blank = Quarantine(self._lane.model)
        if scheduler.has_suspects and not leaving:
            held = await asyncio.to_thread(stack.state.upsert, blank, lambda it: it.hold(worker, stack.now()))
            scheduler.in_quarantine = held.worker == worker
            self._sender.look_again()
        elif scheduler.in_quarantine:
            scheduler.in_quarantine = False
            await asyncio.to_thread(stack.state.upsert, blank, lambda it: it.release(worker))

    def _permit(self) -> None:
        lane = self._lane
        if share := lane.shares.get(self.worker):
            excess = self.cap if self._others_excess is None else self._others_excess
            room = 0 if self._sender.retired else min(lane.room(self.worker, self.cap - excess), share.calls)
            self._sender.allow(Permit(room, lane.others_calls(self.worker), share.until - MARGIN))


def _calls(lane: Lane) -> dict[str, int]:
    return {name: share.calls for name, share in lane.shares.items()}

"""A worker's hold on its lane.

A hand-over goes like this. The holder marks the lane as leaving, wakes a successor, and goes on sending. The
successor takes the lane. When the old holder sees that, it retires: it frees its waiting lines, and shrinks its
share of the lane as its calls end, while the successor's share grows. So the endpoint never drains.
"""

import asyncio
import math

from headrace.aws.reads import lanes_of
from headrace.aws.stack import Stack
from headrace.batches.wake_workers import set_watchdog, wake, wake_for_spare_shards
from headrace.domain.lanes import Lane, Neighbours, lanes_needed, open_lanes, steering_lane
from headrace.domain.leases import MARGIN, RENEW_AFTER, is_safe
from headrace.domain.models import Model
from headrace.domain.servers import Endings
from headrace.telemetry import logger
from headrace.worker.policy.timetable import Timetable
from headrace.worker.quarantine_lease import QuarantineLease
from headrace.worker.sender import Permit, Sender

TICK = 1.0
QUICKEST = 0.02


def take_lane(stack: Stack, model: Model, worker: str) -> Lane | None:
    for seen in sorted(open_lanes(model, lanes_of(stack, model), stack.now()), key=lambda lane: not lane.leaving):
        if seen.is_free(stack.now()):
            lane = stack.state.upsert(seen, lambda lane: lane.take(worker, model.lane_cap(lane.number), stack.now()))
            if lane.holder == worker:
                return lane
    return None


class LaneLease:
    def __init__(self, stack: Stack, lane: Lane, sender: Sender, timetable: Timetable) -> None:
        self.worker = str(lane.holder)
        self._stack, self._lane, self._sender, self._timetable = stack, lane, sender, timetable
        self._quarantine = QuarantineLease(stack, lane, self.worker)
        self._successor_called_at = -math.inf
        self._shares_changed_at = stack.now()
        self._has_watchdog = False
        self._lanes = [lane]  # all of the model's, as last seen
        self._open = 1
        # A raised cap opens a lane while the others still use their old, larger parts. None until that is known.
        self._others_excess: int | None = None if sender.target.model.lanes > 1 else 0
        self._permit()

    @property
    def lanes(self) -> int:
        """Among how many an owner's pace is divided."""
        model = self._sender.target.model
        return max(self._open, self._lane.number + 1) if model.is_auto else model.lanes

    @property
    def is_fenced(self) -> bool:
        """Whether another worker may soon take its place, so that it must neither send nor write."""
        share = self._lane.shares.get(self.worker)
        return share is None or not is_safe(share.until, self._stack.now())

    async def renew(self, *, work_remains: bool) -> None:
        stack, sender, timetable = self._stack, self._sender, self._timetable
        if stack.now() >= timetable.last_send_at(sender.target.timeout) or not self._cap:
            sender.retire()
        if self._minds_other_lanes():
            await self._look_at_other_lanes()
        leaving = stack.now() >= timetable.call_successor_at(sender.target.timeout)
        before, self._lane = self._lane, await self._write(leaving)
        now = stack.now()
        if self._lane.holder == self.worker:
            for address, total in self._lane.ended.items():
                sender.learn(address, total - before.ended.get(address, Endings()))
        else:
            sender.retire()
        if _calls(self._lane) != _calls(before) or self._lane.leaving != before.leaving:
            self._shares_changed_at = now
        self._permit()
        if leaving and work_remains and self._lane.is_free(now) and now >= self._successor_called_at + RENEW_AFTER:
            await asyncio.to_thread(wake, stack, self._lane.model)
            self._successor_called_at = now
        if not self._has_watchdog:
            await asyncio.to_thread(set_watchdog, stack, self._lane, self.worker)
            self._has_watchdog = True
        await self._quarantine.keep(sender.target.model, wanted=sender.has_suspects, alone=sender.wants_to_be_alone)
        self._permit()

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
            return
        worker, sender = self.worker, self._sender
        states, strain, ended = sender.states(), sender.strain(), sender.ended_in_retirement()

        def transition(lane: Lane) -> None:
            lane.report(worker, states, strain, leaving=False)
            lane.tell(worker, {}, ended)
            lane.leave(worker)

        await asyncio.to_thread(self._stack.state.change, self._lane.key, transition)
        await self._quarantine.keep(sender.target.model, wanted=False, alone=False)
        logger.info("Lane left", lane=self._lane.number, worker=self.worker)

    @property
    def _cap(self) -> int:
        return self._sender.target.model.lane_cap(self._lane.number)

    async def _write(self, leaving: bool) -> Lane:
        sender, worker, cap, retired = self._sender, self.worker, self._cap, self._sender.retired
        needs, calls, ended = sender.needs, sender.calls(), sender.ended_in_retirement()
        states, strain = sender.states(), sender.strain()

        def transition(lane: Lane) -> None:
            lane.report(worker, states, strain, leaving=leaving)
            lane.tell(worker, calls, ended)
            if retired:
                lane.step_down(worker)
            lane.renew(worker, cap, needs, self._stack.now())

        return await asyncio.to_thread(self._stack.state.change, self._lane.key, transition)

    def _minds_other_lanes(self) -> bool:
        """They matter while a cap is divided anew, and where several lanes keep to one limit that was found."""
        model = self._sender.target.model
        if self._others_excess != 0 or (model.shared and not model.is_auto and model.lanes > 1):
            return True
        is_crowded = self._lane.number > 0 or len(self._others()) > 0
        return model.is_auto and (is_crowded or lanes_needed(model, self._lane) > 1)

    async def _look_at_other_lanes(self) -> None:
        stack, model = self._stack, self._sender.target.model
        self._lanes, now = await asyncio.to_thread(lanes_of, stack, model), stack.now()
        others = [lane for lane in self._lanes if lane.number != self._lane.number]
        self._others_excess = sum(lane.excess(model.lane_cap(lane.number), now) for lane in others)
        before, self._open = self._open, len(open_lanes(model, self._lanes, now))
        if model.is_auto and self._open > before:
            await asyncio.to_thread(wake_for_spare_shards, stack, model)

    def _others(self) -> list[Lane]:
        return [lane for lane in self._lanes if lane.number != self._lane.number and lane.is_held(self._stack.now())]

    def _permit(self) -> None:
        lane, quarantine = self._lane, self._quarantine
        if share := lane.shares.get(self.worker):
            excess = self._cap if self._others_excess is None else self._others_excess
            room = min(lane.room(self.worker, self._cap - excess), share.calls)
            neighbours = {address: self._neighbours(address) for address in self._sender.calls()}
            self._sender.allow(Permit(room, share.until - MARGIN, neighbours, quarantine.is_held, quarantine.is_alone))

    def _neighbours(self, address: str) -> Neighbours:
        lane, model = self._lane, self._sender.target.model
        others = self._others() if model.is_auto or model.shared else []
        steering = steering_lane(sorted([lane, *others], key=lambda each: each.number), self._stack.now())
        trouble = lane.server(address).health.trouble if lane.holder != self.worker else None
        return Neighbours(
            in_lane=lane.others_calls_to(address, self.worker),
            in_other_lanes=sum(other.server(address).in_flight for other in others),
            lanes=len(others) + 1,
            limit=None if steering is lane else steering.server(address).search.limit,
            saw_it_down=trouble is not None and trouble.cause == "connection",
        )


def _calls(lane: Lane) -> dict[str, int]:
    return {name: share.calls for name, share in lane.shares.items()}

"""The request loop. It touches no AWS service, so nothing that AWS does can stall it."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random

from headrace.backends.check import check
from headrace.backends.protocol import Backend
from headrace.domain import results
from headrace.domain.answers import Answer, read_answer
from headrace.domain.backlogs import Backlog
from headrace.domain.bodies import outgoing
from headrace.domain.lanes import Endings, Gauges, Health, Lane, Learned
from headrace.domain.leases import LEASE
from headrace.domain.models import Model
from headrace.domain.replies import Meaning, NoReply, Reply, Trouble, meaning_of
from headrace.models.connect import CHECK_SECONDS
from headrace.telemetry import logger
from headrace.worker.large_replies import LargeReplies
from headrace.worker.policy import retries
from headrace.worker.policy.jobs import Job
from headrace.worker.policy.limits import Window
from headrace.worker.policy.outages import OutageDetector, Verdict
from headrace.worker.policy.scheduler import Scheduler
from headrace.worker.wakeup import Wakeup

CHECKS_FOR_A_5XX = 3  # one bad replica behind a load balancer is no outage


@dataclass(frozen=True)
class Target:
    model: Model
    backend: Backend
    timeout: float


@dataclass(frozen=True)
class Permit:
    """What the lane allows at the moment."""

    room: int = 0  # calls in flight here
    elsewhere: int = 0  # calls that predecessors and guests have in flight, which count against the window
    until: float = 0.0


class Sender:
    def __init__(
        self,
        target: Target,
        lane: Lane,
        tasks: asyncio.TaskGroup,
        clock: Callable[[], float],
        random: Random,
    ) -> None:
        self.target, self.permit = target, Permit()
        self.scheduler = Scheduler(lane.number, random)
        self.errors: Counter[str] = Counter()
        self.retired = False  # it starts no more lines, and what it learns is for its successor
        self.endings = Endings()
        self.is_held_back: Callable[[], bool] = lambda: False
        self.on_change: Callable[[], None] = lambda: None
        self._lane, self._tasks, self._now, self._random = lane.number, tasks, clock, random
        self._window = Window(lane.gauges.window if lane.gauges else Learned(), clock())
        known = lane.health.address == target.model.address
        self._detector = OutageDetector(verified=known, trouble=lane.health.trouble if known else None)
        self._detector.healthy_at = lane.health.healthy_at if known else 0
        self._calls: dict[Job, asyncio.Task[None]] = {}
        self._check: asyncio.Task[None] | None = None
        self._wakeup, self._large_replies = Wakeup(), LargeReplies(lambda: self.is_held_back())

    @property
    def in_flight(self) -> int:
        return len(self._calls) + self._detector.slots

    @property
    def round_trip(self) -> float:
        return self._window.learned.round_trip

    def gauges(self) -> Gauges:
        window, in_flight = self._window, self.in_flight + self.permit.elsewhere
        return Gauges(replace(window.learned), in_flight, window.overloaded, self.is_held_back())

    def health(self) -> Health:
        detector = self._detector
        address = self.target.model.address if detector.verified or detector.trouble else ""
        return Health(address, int(detector.healthy_at), detector.trouble)

    def allow(self, permit: Permit) -> None:
        self.permit = permit
        self._wakeup.set()

    def look_again(self) -> None:
        self._wakeup.set()
        self._large_replies.look_again()

    def retire(self) -> None:
        self.retired, self.permit = True, replace(self.permit, room=0)
        self.serve([])

    def learn(self, endings: Endings, now: float) -> None:
        """From its own calls, or a predecessor's."""
        if self.retired:
            self.endings += endings
        if endings.answers:
            self._window.answered(endings.answers, endings.seconds / endings.answers, self.target.timeout, now)
            self._detector.healthy_at = now
        if endings.timeouts:
            self._window.timed_out(self.target.timeout, now)
            self._detector.ask_for_proof()

    def retarget(self, target: Target) -> None:
        if target.model.address != self.target.model.address:
            self._stop_checking()
            self._detector.moved()
        self.target = target

    def serve(self, backlogs: Iterable[Backlog]) -> None:
        """Start lines of just these batches from now on. The others' waiting lines are given back."""
        for job in self.scheduler.serve(backlogs):
            job.give_back()
        self._wakeup.set()

    def queue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if not self.scheduler.add(job):
                job.give_back()
        self._wakeup.set()

    def abort(self, unwanted: Callable[[Job], bool]) -> None:
        """Hang up on these lines and give them back, whether in flight, in doubt or waiting."""
        out = [job for job in self._calls if unwanted(job)]
        for job in out:
            self._calls.pop(job).cancel()
        for job in out + self._detector.withdraw(unwanted):
            self.scheduler.back(job)
            job.give_back()
        for job in self.scheduler.withdraw(unwanted):
            job.give_back()
        self._wakeup.set()

    async def run(self) -> None:
        try:
            while True:
                now = self._now()
                if now < self.permit.until:
                    wake_at = min(self._fill(now), self.permit.until)
                else:  # a renewal may hang, and the cap must hold without it
                    self._hang_up()
                    wake_at = now + LEASE
                self.on_change()
                await self._wakeup.wait(max(wake_at - now, 0.001))
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        self._stop_checking()
        if self.in_flight:
            self.abort(lambda _: True)

    def _fill(self, now: float) -> float:
        """Start all that may start. Returns when there will be more to start, if nothing else happens first."""
        detector, window, permit = self._detector, self._window, self.permit
        if detector.check_due_at() <= now and (detector.doubts or len(self._calls) < permit.room):
            detector.check_begins(now)
            self._check = self._tasks.create_task(self._run_check())
        if detector.paused or self.is_held_back():
            return due if (due := detector.check_due_at()) > now else math.inf
        while self.in_flight < permit.room:
            if self.in_flight + permit.elsewhere >= window.limit(now):
                window.filled(self.target.model.lane_cap(self._lane), now)
                if self.in_flight + permit.elsewhere >= window.limit(now):
                    return window.widens_at()
            job = self.scheduler.next(now)
            if job is None:
                return self.scheduler.ready_at()
            job.sent_at, job.request_id = now, f"req_{self._random.getrandbits(96):024x}"
            self._calls[job] = self._tasks.create_task(self._call(job))
        return math.inf

    async def _call(self, job: Job) -> None:
        target, endpoint = self.target, job.holding.backlog.endpoint
        body = outgoing(job.body, endpoint, target.model)
        reply = await target.backend.send(endpoint, body, job.request_id, target.timeout, self._large_replies.turn)
        if self._calls.pop(job, None):
            self._take_in(job, reply, self._now())
            self._pass_verdicts()

    def _take_in(self, job: Job, reply: Reply | NoReply, now: float) -> None:
        meaning, in_flight = meaning_of(reply), self.in_flight + self.permit.elsewhere
        if isinstance(reply, NoReply):
            self.errors["timeout" if reply.cause == "timeout" else "connection"] += 1
            if reply.cause == "timeout" and not job.marks.attempts:
                self.learn(Endings(timeouts=1), now)
            self._detector.doubt(job, reply, now)
        elif isinstance(answer := read_answer(job.holding.backlog.endpoint, reply), Answer):
            self.learn(Endings(1, now - job.sent_at), now)
            self._detector.answered(job.sent_at, now)
            self._settle(job, results.answered(job.id, job.custom_id, job.request_id, answer))
        elif meaning is Meaning.REFUSAL:
            self.errors["refused"] += 1
            self._settle(job, results.refused(job.id, job.custom_id, job.request_id, reply))
        elif meaning is Meaning.OVERLOAD:
            self.errors["overload"] += 1
            self._rebuff(job, reply, in_flight, now)
        else:
            self.errors["server"] += 1
            self._detector.doubt(job, reply, now)

    def _rebuff(self, job: Job, reply: Reply, in_flight: int, now: float) -> None:
        is_repeat = bool(job.refusals or job.marks.rebuffs)
        others_pass = is_repeat and self._detector.proven_at >= job.refused_at
        if not (others_pass and job.marks.rebuffs):  # by then it says more about the line than about the endpoint
            self._window.refused(job.id, in_flight, reply.retry_after, now)
        # Only another line's success shows that the fault is this one's. Failing that, a check's must do.
        if is_repeat and not self.scheduler.put_a_fresh_line_first() and not in_flight:
            self._detector.ask_for_proof()
        self._settle(job, retries.after_overload(job, reply, now, self._random, others_pass=others_pass))

    async def _run_check(self) -> None:
        target, detector = self.target, self._detector
        for _ in range(CHECKS_FOR_A_5XX):
            found = await check(target.backend, target.model, min(target.timeout, CHECK_SECONDS))
            trouble = found if isinstance(found, Trouble) else None
            if trouble is None or trouble.cause != "server" or detector.paused:
                break
        was_down, self._check = detector.trouble is not None, None
        detector.check_ended(trouble, self._now())
        if detector.trouble and not was_down:
            logger.warning("The endpoint is down", cause=detector.trouble.cause, detail=detector.trouble.message)
        elif was_down and not detector.trouble:
            logger.info("The endpoint is back")
            self._window.restart()
        self._pass_verdicts()

    def _stop_checking(self) -> None:
        if self._check:
            self._check.cancel()
            self._check = None
            self._detector.check_abandoned()

    def _pass_verdicts(self) -> None:
        for doubt, verdict in self._detector.verdicts():
            if verdict is Verdict.STRIKE:
                self.errors["crash"] += 1
            self._settle(doubt.job, retries.after_verdict(doubt.job, doubt.reply, verdict, self._random))
        self._wakeup.set()

    def _settle(self, job: Job, outcome: results.Result | retries.Again) -> None:
        self.scheduler.back(job)
        if isinstance(outcome, results.Result):
            job.finish(outcome)
        elif not self.scheduler.add(job, None if outcome.after is None else self._now() + outcome.after):
            job.give_back()

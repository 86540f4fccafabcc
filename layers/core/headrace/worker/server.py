"""One server of a model. It owns its back end, its calls, its health and its limit.

Two kinds of evidence are kept apart. How fresh lines fare, checks and gauges are about the server, and only they
move its limit or pause it. That a line fails again while others succeed is about the line.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from headrace.backends.check import check
from headrace.backends.protocol import Backend, Turn
from headrace.domain import results
from headrace.domain.answers import Answer
from headrace.domain.bodies import outgoing
from headrace.domain.lanes import Neighbours
from headrace.domain.models import Model
from headrace.domain.replies import Example, NoReply, Trouble
from headrace.domain.servers import Endings, Health, ServerState
from headrace.models.connect import CHECK_SECONDS
from headrace.telemetry import logger
from headrace.worker.policy import retries
from headrace.worker.policy.failures import Failure, Kind
from headrace.worker.policy.jobs import Job
from headrace.worker.policy.limits import Limit
from headrace.worker.policy.names import Names
from headrace.worker.policy.outages import LONGEST_RETRY_AFTER, OutageDetector, Verdict
from headrace.worker.policy.silence import Silence
from headrace.worker.policy.trials import Company, Trials
from headrace.worker.runtime import Runtime

CHECKS = 3  # one bad replica behind a load balancer is no outage
GONE = ("connection", "server")  # the troubles of a server that has stopped
WATCH_EVERY = 1.0
FAILING_RUN, PROBATION_EVERY = 8, 2.0

Settle = Callable[[Job, retries.Outcome], None]


@dataclass(frozen=True)
class Replica:
    model: Model  # with one address
    backend: Backend
    timeout: float
    cap: int  # the lane's, for all its servers together


class Server:
    def __init__(self, replica: Replica, state: ServerState, runtime: Runtime, turn: Turn, settle: Settle) -> None:
        """A large reply is read only in its `turn`. Each line that was sent comes back through `settle`."""
        now, health = runtime.now(), state.health
        self.address = replica.model.address
        self._replica, self._runtime, self._turn, self._hand_back = replica, runtime, turn, settle
        self._names = Names(replica.model, health.names)
        self._detector = OutageDetector(health)
        self._limit = Limit(replica.model, replica.cap, state.pushback, state.search, now)
        self._silence = Silence(state.pushback.round_trip)
        self._trials = Trials(state.uptime, now)
        self._calls: dict[Job, asyncio.Task[None]] = {}
        self._check: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._neighbours, self._has_model_to_itself = Neighbours(), False
        self._alone: Job | None = None
        self._sent_at = self._watched_at = 0.0
        self._failed_in_a_row = 0
        self._has_gauges = False
        self._ended = Endings()

    @property
    def in_flight(self) -> int:
        return len(self._calls) + self._detector.slots

    @property
    def is_up(self) -> bool:
        return not self._detector.paused

    @property
    def is_failing(self) -> bool:
        """It passes its checks, but has failed one fresh line after another."""
        return self._failed_in_a_row >= FAILING_RUN

    @property
    def round_trip(self) -> float:
        return self._limit.round_trip

    @property
    def ended(self) -> Endings:
        """A running total."""
        return self._ended

    @property
    def fell_at(self) -> float:
        return self._trials.uptime.fell_at

    @property
    def has_a_lone_call(self) -> bool:
        return self._alone is not None

    def suspects_out(self) -> int:
        return sum(job.is_suspect for job in (*self._calls, *(doubt.job for doubt in self._detector.doubts)))

    def limit(self, now: float) -> int:
        return self._limit.size(now)

    def state(self, now: float) -> ServerState:
        detector, silent_since = self._detector, self._silence.since
        return ServerState(
            Health(int(detector.healthy_at), detector.trouble, self._names.known()),
            *self._limit.learned(),
            replace(self._trials.uptime),
            in_flight=self.in_flight + self._neighbours.in_lane,
            limit=self._limit.size(now),
            silent_since=int(silent_since) if silent_since and self._calls else None,
        )

    def configure(self, replica: Replica) -> None:
        self._replica = replica
        self._limit.configure(replica.model, replica.cap)

    def meet(self, neighbours: Neighbours, *, has_model_to_itself: bool) -> None:
        if neighbours.saw_it_down and not self._neighbours.saw_it_down:
            self._silence.server_is_down(self._calls)
        self._neighbours, self._has_model_to_itself = neighbours, has_model_to_itself
        self._limit.meet(neighbours)

    def learn(self, endings: Endings, now: float) -> None:
        """From its own calls, or a predecessor's."""
        self._ended += endings
        self._limit.ended(endings, self._replica.timeout, now)
        if endings.answers:
            self._detector.answered(now - endings.seconds / endings.answers, now)

    def room_at(self, now: float, *, on_probation: bool) -> float:
        """When it will take another line, unless a call ends first."""
        if self._detector.paused or self._alone:
            return math.inf
        if on_probation:
            return math.inf if self.in_flight else self._sent_at + PROBATION_EVERY
        return self._limit.room_at(self.in_flight, now)

    def company_for(self, suspect: Job, waiting: int, now: float) -> Company:
        if self._trials.is_watching(suspect, now) and not self._in_lane and now >= self._watched_at + WATCH_EVERY:
            self._watched_at = now
            self._detector.ask_for_check()  # or it could go down and come back unseen
            self._runtime.wakeups.sending.set()
        out = self.suspects_out()
        return self._trials.company(suspect, out=out, waiting=waiting, round_trip=self.round_trip, now=now)

    @property
    def is_empty(self) -> bool:
        return self._is_alone and not self._detector.doubts

    @property
    def _is_alone(self) -> bool:
        return self._has_model_to_itself and not (self._calls or self._neighbours.in_lane)

    def send(self, job: Job, now: float, *, alone: bool = False) -> None:
        if not self._calls:
            self._silence.begins(now)
        self._sent_at = now
        self._trials.sent(job, now)
        self._alone = job if alone else None
        job.sent_at, job.request_id = now, f"req_{self._runtime.random.getrandbits(96):024x}"
        job.crowd = self._limit.crowd(len(self._calls) + 1)
        self._calls[job] = self._runtime.tasks.create_task(self._call(job))

    def tend(self, now: float, *, has_slot: bool, fair_share: int, example: Callable[[], Job | None]) -> float:
        """Start the check or the reading of gauges that is due. Returns when the next one is."""
        detector = self._detector
        has_slot |= self._mind_silence(now, has_slot, min(self._limit.size(now), fair_share))
        if detector.check_due_at() <= now and (has_slot or detector.slots):
            doubts = detector.doubts
            if job := doubts[0].job if doubts else next(iter(self._calls), None) or example():
                detector.check_begins(now)
                self._check = self._runtime.tasks.create_task(self._run_check(job.example, fair_share))
        due = [detector.check_due_at()]
        if self._calls:
            if not self._reading and self._limit.reading_due_at() <= now:
                self._reading = self._runtime.tasks.create_task(self._read_gauges())
            due += self._limit.reading_due_at(), self._silence.check_at, self._silence.lost_at
        return min((at for at in due if at > now), default=math.inf)

    def is_not_read(self, now: float) -> None:
        """While answers cannot be stored, the large ones are left with it. That is no silence of its own."""
        self._silence.begins(now)

    def abort(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Hang up on these lines, or stop doubting them."""
        out = [job for job in self._calls if unwanted(job)]
        for job in out:
            self._end(job).cancel()
        out += self._detector.withdraw(unwanted)
        if self._alone in out:
            self._alone = None
        return out

    def stop_asking(self) -> None:
        for task in filter(None, (self._check, self._reading)):
            task.cancel()
        self._check = self._reading = None
        self._detector.check_abandoned()

    async def _call(self, job: Job) -> None:
        replica, endpoint = self._replica, job.holding.backlog.endpoint
        body = outgoing(job.body, endpoint, replica.model)
        reply = await replica.backend.send(endpoint, body, job.request_id, replica.timeout, self._turn)
        if job not in self._calls:
            return
        now, found = self._runtime.now(), self._names.judge(endpoint, reply)
        if isinstance(found, Answer):
            self._silence.heard(job, now)
            self._end(job)
            self._answered(job, found, now)
        else:
            self._end(job)
            self._failed(job, found, now)
        self._pass_verdicts(now)

    @property
    def _in_lane(self) -> int:
        return self.in_flight + self._neighbours.in_lane

    def _end(self, job: Job) -> asyncio.Task[None]:
        self._silence.ended(job)
        return self._calls.pop(job)

    def _answered(self, job: Job, answer: Answer, now: float) -> None:
        self.learn(Endings.of(answer, now - job.sent_at, job.crowd), now)
        self._failed_in_a_row = 0
        if job.overloads:
            self._limit.refused_line_answered()
        if job.is_suspect:
            self._trials.cleared()
        self._settle(job, results.answered(job.id, job.custom_id, job.request_id, answer))

    def _failed(self, job: Job, failure: Failure, now: float) -> None:
        self._runtime.meter.error(failure.kind)
        if isinstance(failure.reply, NoReply) and failure.reply.cause == "too_large":
            self._settle(job, results.too_large(job.id, job.custom_id))
        elif failure.kind is Kind.OVERLOAD and self._limit.explains_refusal(len(self._calls), now):
            self._sentence(job, failure, Verdict.SERVER_FULL, now)
        else:
            self._detector.doubt(job, failure, now, in_flight=len(self._calls) + 1, alone=self._is_alone)

    def _mind_silence(self, now: float, has_slot: bool, window: int) -> bool:
        """Says whether a slot has been freed."""
        silence, calls = self._silence, self._calls
        lost = silence.take_lost(now)
        for job in [job for job in calls if job in lost]:
            self._hang_up(job, now)
        if not calls or now < silence.check_at or self._detector.is_checking or self._detector.paused:
            return False
        # Where they hold every slot, the youngest call makes way for the check. Among few, it may be a long answer.
        must_hang_up = not has_slot and len(calls) >= 0.75 * window
        if must_hang_up and len(calls) < 4 and now < silence.overdue_at(calls):
            return False
        silence.noticed(calls, now)
        self._detector.ask_for_check()
        if must_hang_up:
            self._hang_up(next(reversed(calls)), now)
        return must_hang_up

    def _hang_up(self, job: Job, now: float) -> None:
        self._end(job).cancel()
        job.hang_ups += 1
        silent = Failure(NoReply("timeout", "the server fell silent", delivered=True))
        if self._detector.trouble:  # the line may be what made it hang
            self._sentence(job, silent, Verdict.LONE_STRIKE if job is self._alone else Verdict.STRIKE, now)
        else:
            self._sentence(job, silent, Verdict.EXCUSED, now)

    async def _read_gauges(self) -> None:
        calls, load = len(self._calls), await self._replica.backend.load()
        self._reading = None
        if load is None and self._has_gauges:  # it may have stopped listening
            self._detector.ask_for_check()
        self._has_gauges = load is not None
        self._limit.gauged(load, min(calls, len(self._calls)), self._runtime.now())
        self._runtime.wakeups.sending.set()

    async def _run_check(self, like: Example, fair_share: int) -> None:
        detector, began = self._detector, self._runtime.now()
        timeouts = sum(doubt.failure.kind is Kind.TIMEOUT and doubt.job.is_fresh for doubt in detector.doubts)
        trouble = await self._ask(like)
        load = await self._replica.backend.load() if self._silence.since and not trouble else None
        now, was_down, self._check = self._runtime.now(), detector.trouble is not None, None
        are_overdue = now >= self._silence.overdue_at(self._calls)
        if trouble and trouble.cause == "timeout" and self._calls and not (are_overdue or detector.doubts):
            detector.check_abandoned()  # it may stand in a queue, behind long answers
        else:
            is_idle = began - self._watched_at < WATCH_EVERY and not (self._calls or detector.doubts)
            detector.check_ended(trouble, now, in_flight=len(self._calls) + self._neighbours.in_lane)
            self._note_change(was_down, now, idle=is_idle)
        if timeouts and self._is_swamped(now - began):
            self.learn(Endings(timeouts=timeouts), now)
        if trouble is None:
            self._silence.server_is_well(min(self._limit.size(now), fair_share) - 1, load, now)
        elif detector.trouble is None and trouble.retry_after:
            self._limit.refused(len(self._calls), now, min(trouble.retry_after, LONGEST_RETRY_AFTER))
        elif detector.trouble and (trouble.cause in GONE or (are_overdue and fair_share < self._replica.cap)):
            self._silence.server_is_down(self._calls)
        self._pass_verdicts(now)

    def _is_swamped(self, check_seconds: float) -> bool:
        """A few lines that run on for ever say nothing about a server that answers the rest in good time."""
        timeout = self._replica.timeout
        return check_seconds > min(timeout / 4, CHECK_SECONDS / 2) or not 0 < self.round_trip < timeout / 2

    async def _ask(self, like: Example) -> Trouble | None:
        replica = self._replica
        seconds, tries = min(replica.timeout, CHECK_SECONDS), 0
        while isinstance(found := await check(replica.backend, replica.model, seconds, like), Trouble):
            tries += 1
            if tries == CHECKS or self._detector.paused or not (found.cause == "server" or found.retry_after):
                return found
        return self._names.trouble_with(like.endpoint, found)

    def _note_change(self, was_down: bool, now: float, *, idle: bool) -> None:
        if (trouble := self._detector.trouble) and not was_down:
            logger.warning("The server is down", server=self.address, cause=trouble.cause, detail=trouble.message)
            self._trials.went_down(now, idle=idle and trouble.cause in GONE)
        elif was_down and not trouble:
            logger.info("The server is back", server=self.address)
            self._limit.restart()
            self._trials.came_up(now)

    def _pass_verdicts(self, now: float) -> None:
        for doubt, verdict in self._detector.verdicts():
            if verdict is Verdict.SERVER_FULL:
                self._limit.refused(len(self._calls), now)
            self._sentence(doubt.job, doubt.failure, verdict, now)
        self._runtime.wakeups.sending.set()

    def _sentence(self, job: Job, failure: Failure, verdict: Verdict, now: float) -> None:
        if verdict in (Verdict.STRIKE, Verdict.LONE_STRIKE):
            self._runtime.meter.error("crash")
        elif verdict in (Verdict.ITS_OWN, Verdict.UNCLEAR):
            job.failed_on = self.address
            self._failed_in_a_row += job.is_fresh
        self._settle(
            job, retries.after_verdict(job, failure, verdict, self._trials.convicts, now, self._runtime.random)
        )

    def _settle(self, job: Job, outcome: retries.Outcome) -> None:
        if job is self._alone:
            self._alone = None
        self._hand_back(job, outcome)

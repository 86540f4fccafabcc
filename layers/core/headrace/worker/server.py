"""One server of a model. It makes the calls, tells its `Rule` and its `Blame` what happens, and does as they say."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass

from headrace.batches.results import lines
from headrace.models.backends.answers import Answer
from headrace.models.backends.bodies import outgoing
from headrace.models.backends.check import ask, check
from headrace.models.backends.loops import LoopWatch
from headrace.models.backends.protocol import Backend, ReadTurn
from headrace.models.backends.replies import Example, NoReply, Trouble
from headrace.models.connect import CHECK_SECONDS
from headrace.models.model import Model
from headrace.models.servers import Endings, Health, ServerState
from headrace.telemetry import logger
from headrace.worker.failures import loops
from headrace.worker.failures.blame import Blame, Crowd, Full, Instruction, Settle
from headrace.worker.failures.failure import Failure, Kind
from headrace.worker.failures.names import Names
from headrace.worker.failures.retries import Again, Next
from headrace.worker.failures.trials import Company
from headrace.worker.limits.rule import Bounds, Look, Neighbours, Rule
from headrace.worker.runtime import Runtime
from headrace.worker.schedule.lines import Line

CHECKS = 3  # one bad replica behind a load balancer is no outage
PROBATION_EVERY = 2.0  # seconds between the lines that a failing server gets, each of which may cost an attempt

HandBack = Callable[[Line, Next], None]


@dataclass(frozen=True)
class Replica:
    model: Model  # with one address
    backend: Backend
    timeout: float
    cap: int  # the lane's, for all its servers together
    servers: int
    fingerprint: str

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.cap, self.timeout, self.model.is_auto, self.model.shared)


class Server:
    def __init__(self, replica: Replica, state: ServerState, runtime: Runtime, turn: ReadTurn, back: HandBack) -> None:
        """A large reply is read only in its `turn`. Each line that was sent comes `back`."""
        self.address = replica.model.address
        self.ended = Endings()  # a running total
        self._replica, self._runtime, self._turn, self._hand_back = replica, runtime, turn, back
        self._calls: dict[Line, asyncio.Task[None]] = {}
        self._names = Names(replica.model, state.health.names)
        self._rule = Rule(replica.bounds, state, self._calls, runtime.now())
        self._blame = Blame(self.address, state, self._calls, runtime.random, runtime.now())
        self._questions: set[asyncio.Task[None]] = set()  # checks, probes and readings of the gauges
        self._is_only_lane = self._has_gauges = False
        self._sent_at = 0.0

    @property
    def in_flight(self) -> int:
        return len(self._calls) + self._blame.slots + self._rule.is_probing

    @property
    def lines_in_flight(self) -> int:
        return len(self._calls)

    @property
    def limit(self) -> int:
        return self._rule.limit

    @property
    def round_trip(self) -> float:
        return self._rule.round_trip

    @property
    def is_up(self) -> bool:
        return self._blame.is_up

    @property
    def is_failing(self) -> bool:
        return self._blame.is_failing

    @property
    def fell_at(self) -> float:
        return self._blame.uptime.fell_at

    @property
    def has_a_lone_call(self) -> bool:
        return self._blame.has_a_lone_call

    @property
    def has_suspects(self) -> bool:
        return self._blame.suspects_out() > 0

    @property
    def is_empty(self) -> bool:
        """Whether no worker has a line there."""
        return self._is_only_lane and not (self._calls or self._rule.neighbours.in_lane or self._blame.doubted)

    def state(self, now: float) -> ServerState:
        blame, silent_since = self._blame, self._blame.silent_since
        return ServerState(
            Health(int(blame.healthy_at), blame.trouble, self._names.known(), int(now) if blame.trouble else 0),
            self._rule.learned,
            blame.uptime,
            self._rule.queue,
            in_flight=self.in_flight + self._rule.neighbours.in_lane,
            silent_since=int(silent_since) if silent_since else None,
            is_failing=blame.is_failing,
        )

    def configure(self, replica: Replica) -> None:
        self._replica, self._rule.bounds = replica, replica.bounds

    def meet(self, neighbours: Neighbours, *, is_only_lane: bool) -> None:
        if neighbours.saw_it_down and not self._rule.neighbours.saw_it_down:
            self._blame.others_saw_it_down()
        self._is_only_lane = is_only_lane
        self._rule.meet(neighbours, self._runtime.now())
        self._take_back()

    def learn(self, endings: Endings, now: float) -> None:
        """From its own calls, or a predecessor's."""
        self.ended += endings
        self._rule.ended(endings, now)
        if endings.answers:
            self._obey(self._blame.is_well(now - endings.seconds / endings.answers, now))

    def room_at(self, now: float, *, on_probation: bool) -> float:
        """When it will take another line, unless a call ends first."""
        if not self.is_up or self.has_a_lone_call:
            return math.inf
        if on_probation:
            return math.inf if self.in_flight else self._sent_at + PROBATION_EVERY
        return now if self._rule.has_room(self._blame.slots) else math.inf

    def company_for(self, suspect: Line, waiting: int, now: float) -> Company:
        is_empty = not (self.in_flight or self._rule.neighbours.in_lane)
        company = self._blame.company_for(suspect, waiting, self.round_trip, now, is_empty=is_empty)
        if is_empty and self._blame.check_due_at <= now:
            self._runtime.wakeups.sending.set()
        return company

    def send(self, line: Line, now: float, *, alone: bool = False) -> None:
        self._rule.sent(line, now)
        self._blame.sent(line, now, alone=alone)
        self._sent_at = line.sent_at = now
        line.request_id = f"req_{self._runtime.random.getrandbits(96):024x}"
        self._calls[line] = self._runtime.tasks.create_task(self._call(line))

    def tend(self, now: float, *, slots: int, waiting_line: Callable[[], Line | None]) -> float:
        """Start the check, probe or reading that is due, in the lane's free `slots`. Returns when the next one is."""
        blame, rule, taken = self._blame, self._rule, self.in_flight

        def free() -> int:
            return slots + taken - self.in_flight

        def has_slot_for_check() -> bool:
            return free() > 0 or self.in_flight < taken or blame.slots > 0

        def a_line() -> Line | None:
            return next(iter(blame.doubted or self._calls), None) or waiting_line()

        if blame.silence_due_at <= now:
            is_watched = self._has_gauges and not self.round_trip  # until a first answer, those are read often
            self._obey(blame.mind_silence(self._crowd, now, has_slot=free() > 0 or is_watched or rule.is_probing))
        if blame.check_due_at <= now and (line := a_line()):
            if rule.is_probing and not has_slot_for_check():
                self.stop_asking()  # the probe makes way, since hanging up a line would waste its work
            if has_slot_for_check():
                blame.check_begins(now)
                self._start(self._check(line.example))
        if self.is_up and rule.due_at <= now:
            line = a_line() if free() > 0 else None
            look = rule.tick(now, can_probe=line is not None)
            if look is Look.GAUGES:
                self._start(self._read_gauges())
            elif look and line:
                self._start(self._probe(line.example))
            self._take_back()
        return min((at for at in (blame.check_due_at, blame.silence_due_at, rule.due_at) if at > now), default=math.inf)

    def queued(self) -> list[Line]:
        return self._rule.queued()

    def is_not_read(self, now: float) -> None:
        self._blame.is_not_read(now)

    def abort(self, unwanted: Callable[[Line], bool]) -> list[Line]:
        """Hang up on these lines, or stop doubting them."""
        out = [line for line in self._calls if unwanted(line)] + self._blame.withdraw(unwanted)
        for line in out:
            self._let_go(line)
        return out

    def stop_asking(self) -> None:
        for task in self._questions:
            task.cancel()
        self._blame.check_abandoned()
        self._rule.look_abandoned(self._runtime.now())

    @property
    def _crowd(self) -> Crowd:
        replica = self._replica
        window = min(self.limit, math.ceil(replica.cap / replica.servers))
        return Crowd(window, self._rule.neighbours.in_lane, replica.servers == 1, self._is_only_lane)

    async def _call(self, line: Line) -> None:
        replica, backlog = self._replica, line.holding.backlog
        body = outgoing(line.body, backlog.endpoint, replica.model, loops.least_temperature(line))
        watch = LoopWatch() if backlog.stop_loops else None
        reply = await replica.backend.send(
            backlog.endpoint, body, line.request_id, replica.timeout, self._turn, watch=watch
        )
        if self._calls.pop(line, None) is None:
            return
        now, found = self._runtime.now(), self._names.judge(backlog.endpoint, reply)
        if watch and watch.piece:
            self._blame.answered(line, now)
            self._obey([Settle(line, loops.after_loop(line, watch, watch.tokens))])
        elif isinstance(found, Answer):
            self._blame.answered(line, now)
            self._obey([Settle(line, _outcome_of(line, found, replica.fingerprint))])
            self.learn(Endings(1, now - line.sent_at), now)
        else:
            self._runtime.meter.error(found.kind)
            self._obey(self._after_failure(line, found, now))
            self._runtime.wakeups.sending.set()

    def _after_failure(self, line: Line, failure: Failure, now: float) -> list[Instruction]:
        if isinstance(failure.reply, NoReply) and failure.reply.cause == "too_large":
            return [Settle(line, lines.too_large(line.id, line.custom_id))]
        if failure.kind is Kind.TIMEOUT:
            self.learn(Endings(timeouts=line.is_fresh), now)
            if self._rule.excuses_timeout(line):
                return [Settle(line, Again())]
        return self._blame.failed(line, failure, self._crowd, now)

    async def _read_gauges(self) -> None:
        calls, load = len(self._calls), await self._replica.backend.load()
        if load is None and self._has_gauges:  # it may have stopped listening
            self._blame.ask_for_check()
        self._has_gauges = load is not None
        self._rule.gauged(load, calls, self._runtime.now())
        self._take_back()

    async def _probe(self, like: Example) -> None:
        reply = await ask(self._replica.backend, self._replica.model, like, self._replica.timeout, fresh=False)
        if isinstance(reply, NoReply):
            self._blame.ask_for_check()
        self._rule.probed(self._runtime.now(), was_answered=isinstance(reply, Answer))
        self._take_back()

    async def _check(self, like: Example) -> None:
        trouble = await self._find_trouble(like)
        asks_gauges = self._blame.silent_since and (not trouble or trouble.cause == "timeout")
        load = await self._replica.backend.load() if asks_gauges else None
        before = self._blame.trouble
        self._obey(self._blame.check_ended(trouble, load, self._crowd, self._runtime.now()))
        if (trouble := self._blame.trouble) and not before:
            logger.warning("The server is down", server=self.address, cause=trouble.cause, detail=trouble.message)
        elif before and not trouble:
            logger.info("The server is back", server=self.address)
            self._rule.restart()

    async def _find_trouble(self, like: Example) -> Trouble | None:
        replica = self._replica
        seconds, tries = min(replica.timeout, CHECK_SECONDS), 0
        while isinstance(found := await check(replica.backend, replica.model, seconds, like), Trouble):
            tries += 1
            if tries == CHECKS or not self.is_up or not (found.cause == "server" or found.retry_after):
                return found
        return self._names.trouble_with(like.endpoint, found)

    def _start(self, question: Coroutine[None, None, None]) -> None:
        task = self._runtime.tasks.create_task(question)
        self._questions.add(task)
        task.add_done_callback(self._questions.discard)
        task.add_done_callback(lambda _: self._runtime.wakeups.sending.set())

    def _take_back(self) -> None:
        for line in reversed(self._rule.take_back(self._runtime.now())):
            self._runtime.meter.error("taken_back")
            self._obey([Settle(line, Again())])

    def _obey(self, instructions: Iterable[Instruction]) -> None:
        for each in instructions:
            if isinstance(each, Full):
                self._rule.refused(self._runtime.now(), each.retry_after)
                continue
            if each.was_in_a_crash:
                self._runtime.meter.error("crash")
            self._let_go(each.line)
            self._hand_back(each.line, each.outcome)
            self._runtime.wakeups.sending.set()

    def _let_go(self, line: Line) -> None:
        if call := self._calls.pop(line, None):
            call.cancel()
        self._blame.forget(line)


def _outcome_of(line: Line, answer: Answer, fingerprint: str) -> Next:
    if line.holding.backlog.stop_loops and answer.truncated:
        watch = loops.watch_over(answer)
        if watch.piece or answer.was_stopped_as_a_loop:
            return loops.after_loop(line, watch, answer.output_tokens)
    return lines.answered(line.id, line.custom_id, line.request_id, answer, fingerprint)

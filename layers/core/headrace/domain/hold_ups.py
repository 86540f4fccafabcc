"""Why a running batch is not being sent as fast as its model could answer, in words for its owner."""

from dataclasses import dataclass

from headrace.domain.faults import quoted
from headrace.domain.lanes import Lane
from headrace.domain.servers import ServerState


@dataclass(frozen=True)
class Scene:
    """What is going on at one model."""

    model: str
    cap: int | None  # none under `auto`
    held: list[Lane]

    @property
    def is_at_work(self) -> bool:
        return any(server.in_flight for server in self._up)

    @property
    def is_stopped(self) -> bool:
        """Whether every server is down."""
        return bool(self.held) and all(lane.trouble() for lane in self.held)

    def hold_up(self, *, is_claimed: bool, pace: int | None, now: float) -> str | None:
        """`pace` is the owner's limit, in requests a minute."""
        name, up = f"model {quoted(self.model)}", self._up
        if not self.held:
            return f"a worker to take up {name}"
        if self.is_stopped and (trouble := self.held[0].trouble()):
            return f"{name} to come back. {trouble.message}"
        if any(lane.strain.backed_up for lane in self.held):
            return f"the answers of {name} to be stored; they come faster than its workers can write them"
        in_flight, limit = sum(server.in_flight for server in up), sum(server.limit for server in up)
        has_room = in_flight < 0.9 * min(limit, self.cap or limit)
        if has_room and any(lane.strain.short_of_memory for lane in self.held):
            fix = "Raise the stack's WorkerMemoryMb to send more"
            return f"memory: requests this large fill a worker of {name} with {in_flight} in flight. {fix}"
        if not is_claimed:
            return f"its turn on {name}" if in_flight else f"a worker of {name} to take up its lines"
        if up and all(server.silent_since for server in up):
            since = max(server.silent_since or 0 for server in up)
            return f"{name} to answer; it has been silent for {now - since:.0f} s, with {in_flight} calls in flight"
        if has_room and pace:
            return f"its owner's limit of {pace} requests a minute"
        if has_room and any(lane.strain.has_suspects for lane in self.held):
            return f"lines that were in flight when {name} went down to be tried apart, in case one was the cause"
        cause = next(filter(None, (server.pushback.limited_by for server in up)), None)
        if cause and self.cap and limit < self.cap / 2:
            return f"room on {name}: {cause} hold it to {limit} calls at once, of the {self.cap} allowed"
        return None if in_flight else f"its next lines to go to {name}; any that failed first wait a little"

    @property
    def _up(self) -> list[ServerState]:
        return [server for lane in self.held for server in lane.servers.values() if not server.health.trouble]

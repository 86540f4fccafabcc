"""One batch's lines that wait in a worker, and which of them a server gets next."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from random import Random

from headrace.worker.policy.jobs import Job

LONGEST_RUN = 512
RETRIES_SHARE = 4  # while fresh lines wait, one call in so many may be a retry


class BatchQueue:
    """Fresh lines stand in the order of the plan. Each server takes a run of them, so that it meets their prefix."""

    def __init__(self, random: Random) -> None:
        self.suspects: list[Job] = []
        self._random = random
        self._fresh: deque[Job] = deque()
        self._runs: defaultdict[str, deque[Job]] = defaultdict(deque)
        # Heaps, by when each is due, under the server where they failed.
        self._retries: defaultdict[str, list[tuple[float, int, Job]]] = defaultdict(list)
        self._numbers = itertools.count()

    @property
    def fresh(self) -> int:
        return len(self._fresh) + sum(map(len, self._runs.values()))

    def jobs(self) -> Iterator[Job]:
        yield from itertools.chain(self._fresh, *self._runs.values(), self.suspects)
        yield from (job for heap in self._retries.values() for _, _, job in heap)

    def add(self, job: Job, due: float | None = None) -> None:
        if job.is_suspect:
            job.due = due or 0
            self.suspects.append(job)
        elif due is not None or not job.is_fresh:
            heapq.heappush(self._retries[job.failed_on], (due or 0, next(self._numbers), job))
        elif job.marks.strikes:
            # Scattered, so that few of a crash's bystanders meet its culprit again.
            self._fresh.insert(self._random.randint(0, len(self._fresh)), job)
        elif job.sent_at:
            self._fresh.appendleft(job)
        else:
            self._fresh.append(job)

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        withdrawn = list(filter(unwanted, self.jobs()))
        if withdrawn:
            self._fresh = deque(itertools.filterfalse(unwanted, self._fresh))
            self.suspects = list(itertools.filterfalse(unwanted, self.suspects))
            for server, run in self._runs.items():
                self._runs[server] = deque(itertools.filterfalse(unwanted, run))
            for server, heap in self._retries.items():
                self._retries[server] = sorted(entry for entry in heap if not unwanted(entry[2]))
        return withdrawn

    def release(self, server: str) -> None:
        """The server is down, so its run goes to the others."""
        self._fresh.extendleft(reversed(self._runs.pop(server, deque())))

    def ready_at(self, server: str, servers: int) -> float:
        return 0.0 if self.fresh else min((heap[0][0] for heap in self._heaps(server, servers)), default=math.inf)

    def take(self, server: str, servers: int, now: float, *, out: int, retries_out: int) -> Job:
        """Only once it is ready. `servers` is how many are up."""
        if retries_out * RETRIES_SHARE <= out or not self.fresh:
            for heap in self._heaps(server, servers):
                if heap[0][0] <= now:
                    return heapq.heappop(heap)[2]
        run = self._runs[server]
        if not run and self._fresh and servers == 1:
            return self._fresh.popleft()
        if not run:
            run.extend(self._next_run(servers) if self._fresh else self._half_of_the_longest())
        return run.popleft()

    def _heaps(self, server: str, servers: int) -> Iterator[list[tuple[float, int, Job]]]:
        """A line is tried again on another server, if there is one."""
        return (heap for failed_on, heap in self._retries.items() if heap and (failed_on != server or servers == 1))

    def _next_run(self, servers: int) -> list[Job]:
        ahead = list(itertools.islice(self._fresh, 1, min(len(self._fresh) // servers + 2, LONGEST_RUN)))
        length = 1 + min(range(len(ahead)), key=lambda n: ahead[n].shared, default=0)
        return [self._fresh.popleft() for _ in range(length)]

    def _half_of_the_longest(self) -> list[Job]:
        run = max(self._runs.values(), key=len)
        lines = list(run)
        cut = min(range(len(lines) // 4, len(lines) * 3 // 4 + 1), key=lambda n: lines[n].shared)
        return [run.pop() for _ in lines[cut:]][::-1]

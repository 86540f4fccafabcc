"""What an LLM engine's work costs, token by token: continuous batching, chunked prompts and a prefix cache.

It has no clock, so a job's ideal time can be worked out at once. A word is a token.
"""

import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from math import exp
from statistics import NormalDist
from typing import Any, Self

PAGE = 16  # tokens; the cache holds and shares whole pages
MEDIAN_ANSWER, ANSWER_SPREAD = 80, 0.6


@dataclass(frozen=True)
class Hardware:
    """The defaults are of the order of an 8B model on a large GPU."""

    places: int = 256
    cache_tokens: int = 300_000
    chunk_tokens: int = 8192  # of prompts, in one step
    prompt_rate: float = 32_000  # tokens a second
    step_seconds: float = 0.010  # to read the weights once, which is why batching pays
    token_seconds: float = 0.000035  # for each token that a step writes


@dataclass(eq=False, slots=True)
class Request:
    pages: list[int]  # each whole page of the prompt, named by all the text up to its end
    prompt_tokens: int
    answer_tokens: int
    cached_tokens: int = 0

    @classmethod
    def of(cls, body: dict[str, Any]) -> Self:
        """An answer's length is drawn from its prompt, so that every contender meets the same and none foresees it."""
        words = [word for message in body["messages"] for word in (message["role"], *message["content"].split())]
        pages, name = [], 0
        for end in range(PAGE, len(words), PAGE):  # the last token is always computed
            pages.append(name := hash((name, *words[end - PAGE : end])))
        draw = NormalDist().inv_cdf((zlib.crc32(" ".join(words[-PAGE:]).encode()) + 0.5) / 2**32)
        length = body["max_tokens"] if body.get("ignore_eos") else round(MEDIAN_ANSWER * exp(ANSWER_SPREAD * draw))
        return cls(pages, len(words), max(1, min(length, body["max_tokens"])))

    @property
    def private_pages(self) -> int:
        return -(-(self.prompt_tokens + self.answer_tokens) // PAGE) - len(self.pages)


class Cache:
    """Pages in use cannot be taken. The others stay until their room is needed, the longest unused going first."""

    def __init__(self, tokens: int) -> None:
        self._size, self._private = tokens // PAGE, 0
        self._users: dict[int, int] = {}
        self._unused: OrderedDict[int, None] = OrderedDict()

    @property
    def use(self) -> float:
        return (len(self._users) + self._private) / self._size

    def take(self, request: Request) -> bool:
        new = [page for page in request.pages if page not in self._users]
        spare = self._size - len(self._users) - self._private - len(new) - request.private_pages
        if spare < 0:
            return False
        # Chains are freed from their ends, so whatever is left of one is a prefix.
        missing = sum(self._unused.pop(page, True) is True for page in new)
        request.cached_tokens = PAGE * (len(request.pages) - missing)
        for page in request.pages:
            self._users[page] = self._users.get(page, 0) + 1
        self._private += request.private_pages
        for _ in range(len(self._unused) - spare):
            self._unused.popitem(last=False)
        return True

    def free(self, request: Request) -> None:
        self._private -= request.private_pages
        for page in reversed(request.pages):
            if users := self._users.pop(page) - 1:
                self._users[page] = users
            else:
                self._unused[page] = None


@dataclass(frozen=True)
class Step:
    seconds: float
    started: list[Request]
    ended: list[Request]


class Engine:
    """First come, first served. A request runs to its end, whether or not its caller stays."""

    def __init__(self, hardware: Hardware) -> None:
        self.waiting: deque[Request] = deque()
        self.cache, self.running, self.computed_tokens = Cache(hardware.cache_tokens), 0, 0
        self._hardware, self._number = hardware, 0
        self._reading: Request | None = None  # its prompt is not yet wholly read
        self._unread = 0
        self._ending: defaultdict[int, list[Request]] = defaultdict(list)  # by the number of their last step

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.waiting)

    def step(self) -> Step:
        hardware, started, read = self._hardware, [], 0
        self._number += 1
        while read < hardware.chunk_tokens:
            if self._reading is None:
                if not (self.waiting and self.running < hardware.places and self.cache.take(self.waiting[0])):
                    break
                self._reading = self.waiting.popleft()
                self._unread = self._reading.prompt_tokens - self._reading.cached_tokens
                self.running += 1
                started.append(self._reading)
            chunk = min(self._unread, hardware.chunk_tokens - read)
            read, self._unread = read + chunk, self._unread - chunk
            if not self._unread:
                self._ending[self._number + self._reading.answer_tokens - 1].append(self._reading)
                self._reading = None
        writing = self.running - (self._reading is not None)
        ended = self._ending.pop(self._number, [])
        for request in ended:
            self.cache.free(request)
        self.running -= len(ended)
        self.computed_tokens += read
        return Step(
            hardware.step_seconds + writing * hardware.token_seconds + read / hardware.prompt_rate, started, ended
        )


def ideal_seconds(hardware: Hardware, bodies: Iterable[dict[str, Any]]) -> float:
    """With the whole job queued at once, and every answer's length known: by prompt, or the longest answer first."""
    by_prompt = [Request.of(body) for body in sorted(bodies, key=lambda body: str(body["messages"]))]
    by_length = sorted(by_prompt, key=lambda request: -request.answer_tokens)
    return min(_replay(hardware, order) for order in (by_prompt, by_length))


def _replay(hardware: Hardware, requests: list[Request]) -> float:
    engine, seconds = Engine(hardware), 0.0
    engine.waiting.extend(requests)
    while engine.is_busy:
        seconds += engine.step().seconds
    return seconds

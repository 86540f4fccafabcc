"""How one of a worker's loops wakes another."""

import asyncio
from dataclasses import dataclass, field


class Wakeup:
    """An event that resets itself. Set while nobody waits, it ends the next wait at once."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._event.set)
        try:
            await self._event.wait()
        finally:
            timer.cancel()
            self._event.clear()


@dataclass(frozen=True)
class Wakeups:
    """One for each loop."""

    sending: Wakeup = field(default_factory=Wakeup)
    lane: Wakeup = field(default_factory=Wakeup)
    claiming: Wakeup = field(default_factory=Wakeup)
    flushing: Wakeup = field(default_factory=Wakeup)
    counting: Wakeup = field(default_factory=Wakeup)

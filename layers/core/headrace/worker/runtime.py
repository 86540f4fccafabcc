"""What all the parts of one worker run on."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from headrace.worker.meter import Meter
from headrace.worker.wakeup import Wakeups


@dataclass(frozen=True)
class Runtime:
    tasks: asyncio.TaskGroup
    now: Callable[[], float]
    random: Random
    meter: Meter
    wakeups: Wakeups = field(default_factory=Wakeups)

"""What a step tells its state machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Branch:
    """Tasks for one item of a Map state."""

    stage: int
    tasks: list[int]


@dataclass(frozen=True)
class Outcome:
    again: bool = False
    seconds: int = 0  # how long to wait first
    faulted: bool = False
    branches: tuple[Branch, ...] = ()  # to run side by side first


DONE = Outcome()

"""What a step tells its state machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    again: bool = False
    seconds: int = 0  # how long to wait first
    faulted: bool = False


DONE = Outcome()

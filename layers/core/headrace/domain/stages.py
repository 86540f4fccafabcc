"""How far one of a batch's two long steps has come.

A long step is a row of stages, and a stage is a number of tasks that can run side by side. A task always writes the
same objects with the same content, so one that runs twice does no harm.
"""

from dataclasses import dataclass, field
from typing import Literal

LongStep = Literal["split", "assemble"]

SMALLEST_TASK, LARGEST_TASK = 16 << 20, 128 << 20
WEIGHT_PER_BRANCH = 96 << 20  # less is done sooner than another function is started


@dataclass
class Work:
    """What a stage has to do."""

    tasks: int
    weight: int  # about how many bytes of memory it would take all at once
    uploads: dict[str, str] = field(default_factory=dict)  # the multipart uploads that its tasks share, by key


@dataclass
class Stage:
    step: LongStep
    number: int
    work: Work
    left: list[int]  # the tasks that are not done

    def branches(self, most: int) -> list[list[int]]:
        """The tasks that are left, dealt out to as many functions as they are worth."""
        left = self.left
        worth = -(-self.work.weight * len(left) // (self.work.tasks * WEIGHT_PER_BRANCH))
        count = max(1, min(most, len(left), worth))
        return [left[len(left) * n // count : len(left) * (n + 1) // count] for n in range(count)]


def task_weight(total: int) -> int:
    """Every task reads a slice of what each task before it wrote. So larger work gets larger tasks, not just more."""
    return min(max(total // 64, SMALLEST_TASK), LARGEST_TASK)

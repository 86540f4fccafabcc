"""Running a long step's stages: in this invocation where that is quick, and otherwise on the branches of a Map state.

The state machine calls a step until it is done. If a call answers with branches, it calls the step once with each,
side by side, and then without one again. Every call starts from the stage on the batch's record.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from headrace.aws.scratch import Scratch
from headrace.aws.stack import Stack
from headrace.batches.steps import change_batch
from headrace.domain.batches import Batch
from headrace.domain.outcomes import DONE, Branch, Outcome
from headrace.domain.stages import LongStep, Stage, Work

CHECKPOINT_SECONDS = 5
AGAIN = Outcome(again=True)


@dataclass(frozen=True)
class Call:
    """One invocation of a long step."""

    stop_at: float
    may_branch: bool = False  # an execution keeps the definition that it started with, which may have no Map
    branch: Branch | None = None

    @classmethod
    def of(cls, event: Mapping[str, Any], stop_at: float) -> Self:
        return cls(stop_at, event.get("may_branch", False), Branch(**event["branch"]) if "branch" in event else None)


class Job:
    """What a long step's functions work with."""

    step: LongStep

    def __init__(self, stack: Stack, batch: Batch, stop_at: float) -> None:
        self.stack, self.batch, self.stop_at = stack, batch, stop_at
        self.scratch = Scratch(stack.objects, stack.settings.data_bucket, f"batches/{batch.id}/scratch/{self.step}/")
        self.stage = batch.stage if batch.stage and batch.stage.step == self.step else None
        self._looked_at = stack.now()

    @property
    def work(self) -> Work:
        """Of the present stage; while the next one begins, still that of the one before."""
        return self.stage.work if self.stage else Work(0, 0)

    @property
    def is_out_of_time(self) -> bool:
        return self.stack.now() >= self.stop_at

    def is_unwanted(self) -> bool:
        """For a task that may take minutes to ask now and then: the batch may have been cancelled."""
        if self.stack.now() < self._looked_at + CHECKPOINT_SECONDS:
            return False
        self._looked_at = self.stack.now()
        return not self.owns(self.stack.state.need(self.batch.key))

    def owns(self, latest: Batch) -> bool:
        return latest.run == self.batch.run and latest.long_step == self.step

    def end(self, transition: Callable[[Batch], object]) -> None:
        """Take the batch past this step."""
        latest = change_batch(self.stack, self.batch, transition)
        if latest.long_step != self.step and (self.batch.stage or self.scratch.has_saved):
            self.scratch.discard()


J = TypeVar("J", bound=Job)


class Unfinished(Exception):
    """A task has had to stop, and has put what it needs to go on into the scratch."""


@dataclass(frozen=True)
class StageCode(Generic[J]):
    begin: Callable[[J], Work]  # in one function, once the stage before is done
    do: Callable[[J, int], None]  # one task


def run_stages(job: J, stages: Sequence[StageCode[J]], finish: Callable[[J], None], call: Call) -> Outcome:
    if call.branch:
        if job.stage and job.stage.number == call.branch.stage:
            tasks = [task for task in call.branch.tasks if task in job.stage.left]
            if _Tasks(job).do(stages, job.stage, tasks):
                _checkpoint(job, job.stage)
        return DONE
    runner = _Tasks(job)
    while True:
        stage = job.stage
        if stage is None or not stage.left:
            number = stage.number + 1 if stage else 0
            if number == len(stages):
                finish(job)
                return DONE
            work = stages[number].begin(job)
            stage = job.stage = Stage(job.step, number, work, list(range(work.tasks)))
            # Uploads are the one thing that differs between two tries, so all must use those of the first to save.
            if work.uploads and not _checkpoint(job, stage):
                return AGAIN
        if call.may_branch and stage.left and len(dealt := stage.branches(job.stack.settings.parallel_functions)) > 1:
            branches = tuple(Branch(stage.number, tasks) for tasks in dealt)
            return Outcome(again=True, branches=branches) if _checkpoint(job, stage) else AGAIN
        if not runner.do(stages, stage, list(stage.left)):
            return AGAIN


class _Tasks(Generic[J]):
    def __init__(self, job: J) -> None:
        self._job, self._saved_at = job, job.stack.now()

    def do(self, stages: Sequence[StageCode[J]], stage: Stage, tasks: list[int]) -> bool:
        """Says whether all are done and this invocation may go on. If not, what is done has been saved."""
        job = self._job
        for task in tasks:
            try:
                stages[stage.number].do(job, task)
            except Unfinished:
                _checkpoint(job, stage)
                return False
            stage.left.remove(task)
            if job.is_out_of_time or job.stack.now() >= self._saved_at + CHECKPOINT_SECONDS:
                if not _checkpoint(job, stage) or job.is_out_of_time:
                    return False
                self._saved_at = job.stack.now()
        return True


def _checkpoint(job: Job, stage: Stage) -> bool:
    """Save what is done, and say whether the batch still wants the rest of this stage from this invocation."""
    job.scratch.save()
    latest = change_batch(job.stack, job.batch, lambda batch: batch.save_stage(stage))
    if not job.owns(latest) or latest.stage is None:
        return False
    return (latest.stage.number, latest.stage.work) == (stage.number, stage.work)

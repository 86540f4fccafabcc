"""A running batch's turning points: its start, the wait for its workers, and its ending."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.dynamodb import Missing
from headrace.aws.reads import stored_backlogs
from headrace.aws.stack import Stack
from headrace.aws.steering import steering_of
from headrace.batches.progress import live_tally
from headrace.batches.steps import change_batch
from headrace.batches.wake_workers import wake_for_spare_shards
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.faults import Fault
from headrace.domain.outcomes import DONE, Outcome
from headrace.telemetry import logger

LONGEST_WAIT = 600  # deleting a state machine waits for each execution's next transition


def start(stack: Stack, batch: Batch) -> Outcome:
    if batch.status == "in_progress":
        for backlog in batch.backlogs():
            stack.state.create(backlog)
            if model := stack.models.usable(backlog.model):
                wake_for_spare_shards(stack, model)
    return DONE


def end(stack: Stack, batch: Batch) -> Outcome:
    """Fix the ending if it has come, or say how long there is to wait at most."""
    if batch.status != "in_progress":
        return DONE
    now = stack.now()
    if _is_all_done(stack, batch):
        change_batch(stack, batch, lambda latest: latest.finalize("completed", now))
    elif now >= batch.deadline:
        change_batch(stack, batch, lambda latest: latest.finalize("expired", now))
    else:
        return Outcome(again=True, seconds=min(math.ceil(batch.deadline - now), LONGEST_WAIT))
    return DONE


def wait(stack: Stack, batch_id: str, run: int, token: str) -> None:
    """Store the execution's task token, then look again: the workers may have finished before it was there."""
    batch = stack.state.change(Batch.at(batch_id), lambda latest: latest.hold_token(run, token))
    if batch.run != run or is_wait_over(stack, batch):
        stack.batch_machine.resume(token)


def is_wait_over(stack: Stack, batch: Batch) -> bool:
    if batch.status == "validating" and batch.is_held and stack.now() < batch.deadline:
        return not steering_of(stack, [batch.owner]).hold_on_batch(batch)
    return batch.status != "in_progress" or stack.now() >= batch.deadline or _is_all_done(stack, batch)


def cancel(stack: Stack, batch_id: str) -> Batch:
    """Raises CannotCancel. The first write decides; the rest only saves time, and the sweeper would do it too."""
    batch = stack.state.change(Batch.at(batch_id), lambda latest: latest.cancel(stack.now()))
    if not batch.ended:
        with suppress(*AWS_ERRORS, Missing):
            stack.batch_machine.resume(batch.token)
            for backlog in batch.backlogs():
                stack.state.change(backlog.key, Backlog.stop)
    return batch


def give_up(stack: Stack, batch: Batch, cause: str) -> Outcome:
    logger.error("A fault of the stack's own has failed the batch", cause=cause)
    message = (
        f"Headrace itself failed while the batch was {batch.status}: {cause.rstrip('.')}. Stored results can "
        "still be read, and the rest retried. The operator will find more in the logs, under this batch's id."
    )
    fail(stack, batch, Fault("internal_error", message))
    return DONE


def fail(stack: Stack, batch: Batch, fault: Fault) -> None:
    tally = live_tally(stack, batch, stored_backlogs(stack, batch))
    batch = change_batch(stack, batch, lambda latest: latest.give_up(fault, tally, stack.now()))
    stack.batch_machine.resume(batch.token)


def cause_of(error: Mapping[str, str]) -> str:
    """One line from what Step Functions caught. For a Lambda, `Cause` is the runtime's JSON report."""
    cause = error.get("Cause") or ""
    with suppress(ValueError, KeyError, TypeError):
        cause = str(json.loads(cause)["errorMessage"])
    return f"{error.get('Error')}: {cause[:400]}"


def _is_all_done(stack: Stack, batch: Batch) -> bool:
    return all(backlog.finished for backlog in stored_backlogs(stack, batch))

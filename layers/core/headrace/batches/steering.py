"""Steering batches and models with a key. Each action is logged with the key's id."""

from collections.abc import Callable

from headrace.aws.stack import Stack
from headrace.aws.steering import forget_controls
from headrace.batches import holds, lifecycle
from headrace.batches.erase import OUT_OF_REACH, erase_batch, note_erasure
from headrace.domain.batches import Batch
from headrace.domain.erasures import BatchErasure
from headrace.domain.errors import Conflict
from headrace.domain.ids import is_id
from headrace.domain.reports import BatchDeleted
from headrace.domain.steering import Controls, Party
from headrace.owners.access import Caller, find_visible
from headrace.telemetry import logger

DELETING_SECONDS = 15  # API Gateway waits for 29


class CannotSteer(Conflict):
    code = "batch_not_running"


def cancel_batch(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    batch = lifecycle.cancel(stack, find_visible(stack, caller, batch_id).id)
    _log(caller, "cancel", batch_id=batch.id)
    return batch


def pause_batch(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    batch = _control(stack, caller, batch_id, lambda controls: controls.pause(batch_id, _party(caller)))
    _log(caller, "pause", batch_id=batch_id)
    return batch


def resume_batch(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    batch = _control(stack, caller, batch_id, lambda controls: controls.resume(batch_id, _party(caller)))
    _log(caller, "resume", batch_id=batch_id)
    holds.get_going(stack, [batch])
    return batch


def prioritize_batch(stack: Stack, caller: Caller, batch_id: str, priority: int) -> Batch:
    batch = _control(stack, caller, batch_id, lambda controls: controls.prioritize(batch_id, priority))
    _log(caller, "prioritize", batch_id=batch_id, priority=priority)
    return stack.state.change(batch.key, lambda latest: latest.prioritize(priority))


def pause_model(stack: Stack, caller: Caller, name: str) -> None:
    caller.need_operator()
    holds.pause_model(stack, name)
    _log(caller, "pause", model=name)


def resume_model(stack: Stack, caller: Caller, name: str) -> None:
    caller.need_operator()
    holds.resume_model(stack, name)
    _log(caller, "resume", model=name)


def delete_batch(stack: Stack, caller: Caller, batch_id: str) -> BatchDeleted:
    """What does not fit the call is left to the sweeper, or to a repeat of the call."""
    stop_at = stack.now() + DELETING_SECONDS
    erasure = stack.state.get(BatchErasure.at(batch_id)) if is_id("batch_", batch_id) else None
    if erasure is None or not caller.sees(erasure.owner):
        erasure = note_erasure(stack, find_visible(stack, caller, batch_id))
        _log(caller, "delete", batch_id=batch_id)
    removed, finished = erase_batch(stack, erasure, stop_at)
    kept = ["Its input file stays until that is deleted, and so do its retries and its owner's usage.", *OUT_OF_REACH]
    return BatchDeleted(id=batch_id, finished=finished, removed=removed, kept=kept)


def _control(stack: Stack, caller: Caller, batch_id: str, transition: Callable[[Controls], None]) -> Batch:
    batch = find_visible(stack, caller, batch_id)
    if batch.status not in ("validating", "in_progress"):
        raise CannotSteer(f"Batch {batch.id} is already {batch.status}, so it has nothing left to send.")
    stack.state.upsert(Controls(batch.owner), transition)
    if (batch := stack.state.need(batch.key)).ended:  # meanwhile, and perhaps announced too
        forget_controls(stack, batch)
    return batch


def _party(caller: Caller) -> Party:
    return "operator" if caller.is_operator else "owner"


def _log(caller: Caller, action: str, **target: object) -> None:
    logger.info(
        "Steered", extra={"action": action, "key_id": caller.key.id, "by_operator": caller.is_operator, **target}
    )

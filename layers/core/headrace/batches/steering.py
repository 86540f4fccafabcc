"""Steering batches with a key. Each action is logged with the key's id."""

from headrace.aws.stack import Stack
from headrace.batches import lifecycle
from headrace.batches.erase import OUT_OF_REACH, erase_batch, note_erasure
from headrace.domain.batches import Batch
from headrace.domain.erasures import BatchErasure
from headrace.domain.ids import is_id
from headrace.domain.reports import BatchDeleted
from headrace.owners.access import Caller, find_visible
from headrace.telemetry import logger

DELETING_SECONDS = 15  # API Gateway waits for 29


def cancel_batch(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    batch = lifecycle.cancel(stack, find_visible(stack, caller, batch_id).id)
    _log(caller, "cancel", batch_id=batch.id)
    return batch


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


def _log(caller: Caller, action: str, **target: object) -> None:
    logger.info(
        "Steered", extra={"action": action, "key_id": caller.key.id, "by_operator": caller.is_operator, **target}
    )

"""Steering batches with a key. Each action is logged with the key's id."""

from headrace.aws.stack import Stack
from headrace.batches import lifecycle
from headrace.domain.batches import Batch
from headrace.owners.access import Caller, find_visible
from headrace.telemetry import logger


def cancel_batch(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    batch = lifecycle.cancel(stack, find_visible(stack, caller, batch_id).id)
    _log(caller, "cancel", batch_id=batch.id)
    return batch


def _log(caller: Caller, action: str, **target: object) -> None:
    logger.info(
        "Steered", extra={"action": action, "key_id": caller.key.id, "by_operator": caller.is_operator, **target}
    )

"""Pausing a model, and getting work going again once a pause or a budget no longer holds it."""

from contextlib import suppress

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.reads import batches_on, roster_of, unfinished_batches
from headrace.aws.stack import Stack
from headrace.batches.wake_workers import wake_for_spare_shards
from headrace.domain.batches import Batch
from headrace.domain.steering import ModelPause
from headrace.models.registry import registered


def pause_model(stack: Stack, name: str) -> None:
    stack.state.create(ModelPause(registered(stack, name).name))


def resume_model(stack: Stack, name: str) -> None:
    stack.state.delete(ModelPause.at(registered(stack, name).name))
    get_going(stack, [batch for batch in unfinished_batches(stack) if name in batch.models])


def get_owner_going(stack: Stack, owner: str) -> None:
    get_going(stack, batches_on(stack, [roster_of(stack, owner)]))


def get_going(stack: Stack, batches: list[Batch]) -> None:
    """Harmless for those that are still held. It only saves time, since the sweeper would do it too."""
    with suppress(*AWS_ERRORS):
        for name in {name for batch in batches if batch.status == "in_progress" for name in batch.models}:
            if model := stack.models.usable(name):
                wake_for_spare_shards(stack, model)
        for batch in batches:
            if batch.is_held:
                stack.batch_machine.resume(batch.token)

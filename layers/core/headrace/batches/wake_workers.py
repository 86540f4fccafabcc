"""Waking workers. A message carries no ownership, so one too many is harmless."""

import math

from headrace.aws.reads import lanes_of, open_shards
from headrace.aws.stack import Stack
from headrace.aws.steering import sendable_backlogs
from headrace.domain.lanes import Lane, open_lanes
from headrace.domain.leases import MARGIN
from headrace.domain.models import Model


def wake(stack: Stack, model_name: str, workers: int = 1) -> None:
    stack.shard_queue.send({"model": model_name}, copies=workers)


def wake_for_spare_shards(stack: Stack, model: Model) -> None:
    """One message for each shard that nobody works on, as far as there are free lanes."""
    now = stack.now()
    if free_lanes := sum(lane.is_free(now) for lane in open_lanes(model, lanes_of(stack, model), now)):
        backlogs = sendable_backlogs(stack, model.name)
        spare = sum(backlog.shards - backlog.opened for backlog in backlogs)
        if spare < free_lanes:
            # A living worker never lets a claim come this near its end. A finished shard has yet to be closed.
            spare += sum(bool(s.free_lines(now + MARGIN)) or s.finished for s in open_shards(stack, backlogs))
        wake(stack, model.name, min(free_lanes, spare))


def set_watchdog(stack: Stack, lane: Lane, worker: str) -> None:
    """A message that arrives just after the worker's lease would lapse. It beats the sweeper by up to a minute."""
    if share := lane.shares.get(worker):
        message = {"model": lane.model, "watch": {"lane": lane.number, "worker": worker}}
        stack.shard_queue.send(message, delay=max(math.ceil(share.until - stack.now()), 0) + 1)


def watch(stack: Stack, model_name: str, lane: int, worker: str) -> None:
    """The watchdog has come. It comes again for as long as its worker lives, and then finds a replacement."""
    latest = stack.state.need(Lane.at(model_name, lane))
    if (share := latest.shares.get(worker)) and share.until > stack.now():
        set_watchdog(stack, latest, worker)
    elif model := stack.models.usable(model_name):
        wake_for_spare_shards(stack, model)

"""The reads of the state table that several use cases share, by name."""

from collections.abc import Iterable

from headrace.aws.dynamodb import OnUnreadable, skip
from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.lanes import Lane
from headrace.domain.models import Model
from headrace.domain.owners import Owner, OwnerLimits, Roster
from headrace.domain.shards import Shard


def owner_of(stack: Stack, name: str) -> Owner:
    return stack.registry.get(Owner.at(name)) or Owner(name)


def limits_of(stack: Stack, name: str) -> OwnerLimits:
    return stack.registry.get(OwnerLimits.at(name)) or OwnerLimits(name)


def roster_of(stack: Stack, owner: str) -> Roster:
    return stack.state.get(Roster.at(owner)) or Roster(owner)


def all_rosters(stack: Stack, unreadable: OnUnreadable = skip) -> list[Roster]:
    """One for each owner who has ever had a batch."""
    return stack.state.partition(Roster, Roster.PARTITION, unreadable)


def unfinished_batches(stack: Stack, unreadable: OnUnreadable = skip) -> list[Batch]:
    """Every batch on a roster, which includes those that have ended but are not yet announced."""
    return batches_on(stack, all_rosters(stack, unreadable), unreadable)


def batches_on(stack: Stack, rosters: Iterable[Roster], unreadable: OnUnreadable = skip) -> list[Batch]:
    return stack.state.get_many((Batch.at(batch_id) for roster in rosters for batch_id in roster.batches), unreadable)


def work_for(stack: Stack, model_name: str) -> str | None:
    """The unfinished batches that name the model, in words. None if there are none."""
    ids = [batch.id for batch in unfinished_batches(stack) if not batch.ended and model_name in batch.models]
    if len(ids) > 3:
        return f"{', '.join(ids[:3])} and {len(ids) - 3} more"
    return ", ".join(ids) or None


def lanes_of(stack: Stack, model: Model) -> list[Lane]:
    return lanes_of_each(stack, [model])[model.name]


def lanes_of_each(stack: Stack, models: Iterable[Model]) -> dict[str, list[Lane]]:
    blanks = {model.name: [Lane(model.name, number) for number in range(model.lanes)] for model in models}
    stored = {lane.key: lane for lane in stack.state.get_many(lane.key for each in blanks.values() for lane in each)}
    return {name: [stored.get(blank.key, blank) for blank in each] for name, each in blanks.items()}


def backlogs_of(stack: Stack, model_name: str) -> list[Backlog]:
    return stack.state.partition(Backlog, Backlog.partition(model_name), skip)


def open_shards(stack: Stack, backlogs: Iterable[Backlog]) -> list[Shard]:
    return stack.state.get_many(Shard.at(backlog.shard_id(n)) for backlog in backlogs for n in backlog.open)


def stored_backlogs(stack: Stack, batch: Batch) -> list[Backlog]:
    blanks = batch.backlogs()
    stored = {backlog.model: backlog for backlog in stack.state.get_many(blank.key for blank in blanks)}
    return [stored.get(blank.model, blank) for blank in blanks]

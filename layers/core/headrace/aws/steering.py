"""Reading the pauses, priorities, weights and budgets in force."""

from collections.abc import Iterable
from typing import Any

from headrace.aws.dynamodb import skip
from headrace.aws.reads import backlogs_of
from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.owners import Owner, OwnerLimits
from headrace.domain.records import Key, UnreadableRecord
from headrace.domain.steering import Budget, Controls, ModelPause, Steering, Terms
from headrace.domain.usage import DailyUsage, date_of


def steering_of(stack: Stack, owners: Iterable[str]) -> Steering:
    """Three reads, and one more for each owner with a budget."""
    names, unreadable = sorted(set(owners)), set[Key[Any]]()

    def note(key: Key[Any], _: UnreadableRecord) -> None:
        unreadable.add(key)

    wanted: list[Key[Any]] = [*map(Owner.at, names), *map(OwnerLimits.at, names)]
    records = [*stack.registry.get_many(wanted, note), *stack.state.get_many(map(Controls.at, names), note)]
    found: dict[Key[Any], Any] = {record.key: record for record in records}

    def terms(name: str) -> Terms:
        blanks = Owner(name), OwnerLimits(name), Controls(name)
        owner, limits, controls = (found.get(blank.key, blank) for blank in blanks)
        is_readable = unreadable.isdisjoint(blank.key for blank in blanks)
        return Terms(controls, limits.weight, owner.requests_per_minute, budget_of(stack, limits), is_readable)

    return Steering(paused_models(stack), {name: terms(name) for name in names})


def sendable_backlogs(stack: Stack, model_name: str) -> list[Backlog]:
    wanted = [backlog for backlog in backlogs_of(stack, model_name) if backlog.is_wanted(stack.now())]
    return steering_of(stack, (backlog.owner for backlog in wanted)).sendable(wanted, stack.now()) if wanted else []


def paused_models(stack: Stack) -> frozenset[str]:
    unreadable: list[str] = []
    pauses = stack.state.partition(ModelPause, ModelPause.PARTITION, lambda key, _: unreadable.append(key.sk))
    return frozenset([*unreadable, *(pause.model for pause in pauses)])


def controls_of(stack: Stack, owner: str) -> Controls:
    try:
        return stack.state.get(Controls.at(owner)) or Controls(owner)
    except UnreadableRecord:  # its batches are held, and say so
        return Controls(owner)


def budget_of(stack: Stack, limits: OwnerLimits) -> Budget | None:
    if limits.monthly_tokens is None:
        return None
    month = DailyUsage.partition(date_of(stack.now()))
    days = stack.state.partition(DailyUsage, month, skip, prefix=DailyUsage.prefix(limits.name))
    return Budget(limits.name, limits.monthly_tokens, sum(use.tokens for day in days for use in day.by_model.values()))


def forget_controls(stack: Stack, batch: Batch) -> None:
    if batch.id in controls_of(stack, batch.owner).batches:
        stack.state.change(Controls.at(batch.owner), lambda controls: controls.strike_off(batch.id))

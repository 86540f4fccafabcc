"""Reading who has used what."""

from dataclasses import asdict
from datetime import date, timedelta
from functools import partial

from headrace.aws.dynamodb import skip
from headrace.aws.read_ahead import read_ahead
from headrace.aws.reads import limits_of
from headrace.aws.stack import Stack
from headrace.aws.steering import budget_of
from headrace.domain.errors import InvalidValue
from headrace.domain.owners import OwnerLimits
from headrace.domain.reports import BudgetRow, UsageRow
from headrace.domain.steering import OverBudget
from headrace.domain.usage import KEPT_DAYS, DailyUsage, date_of
from headrace.owners.access import Caller

OWNERS_AT_ONCE = 16


def usage(
    stack: Stack, caller: Caller, start: date | None = None, end: date | None = None, owner: str | None = None
) -> list[UsageRow]:
    """By day, owner and model, from `start` to `end` inclusive. By default from the first of the month to today."""
    owner, today = caller.narrowed_to(owner), date.fromisoformat(date_of(stack.now()))
    if start and end and start > end:
        raise InvalidValue(f"start ({start}) is after end ({end}). Swap them.", "start")
    end = min(end or today, today)
    start = max(start or end.replace(day=1), today - timedelta(KEPT_DAYS))
    dates = {str(start + timedelta(days)) for days in range((end - start).days + 1)}
    days = [
        day
        for month in {DailyUsage.partition(each) for each in dates}
        for day in stack.state.partition(DailyUsage, month, skip, prefix=DailyUsage.prefix(owner) if owner else "")
        if day.date in dates
    ]
    rows = [
        UsageRow(date=day.date, owner=day.owner, model=model, **asdict(use))
        for day in days
        for model, use in day.by_model.items()
    ]
    return sorted(rows, key=lambda row: (row.date, row.owner, row.model))


def budgets(stack: Stack, caller: Caller, owner: str | None = None) -> list[BudgetRow]:
    owner = caller.narrowed_to(owner)
    limits = [limits_of(stack, owner)] if owner else stack.registry.partition(OwnerLimits, OwnerLimits.PARTITION, skip)
    found = read_ahead(partial(budget_of, stack), limits, OWNERS_AT_ONCE)
    return [BudgetRow(**asdict(budget)) for budget in found if budget]


def check_budget(stack: Stack, owner: str) -> None:
    if (budget := budget_of(stack, limits_of(stack, owner))) and budget.is_used_up:
        raise OverBudget(budget)

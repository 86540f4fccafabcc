"""The sweeper. Once a minute it makes sure that no batch depends on a message, worker or execution that is gone,
and that no endpoint is paid for without need."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from headrace.aws.deployments import all_deployments
from headrace.aws.dynamodb import Missing, OnUnreadable
from headrace.aws.reads import all_rosters, backlogs_of, lanes_of, stored_backlogs, unfinished_batches
from headrace.aws.stack import Stack
from headrace.aws.steering import steering_of
from headrace.batches import history
from headrace.batches.create import start_execution
from headrace.batches.erase import finish_erasures
from headrace.batches.lifecycle import is_wait_over
from headrace.batches.listing import tag_earlier_batches
from headrace.batches.managed_work import tend_managed_model
from headrace.batches.metering import count_usage
from headrace.batches.progress import Survey, work_of
from headrace.batches.wake_workers import wake_for_spare_shards
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.deployments import Deployment
from headrace.domain.owners import Roster
from headrace.domain.records import Key, UnreadableRecord
from headrace.domain.registrations import ModelEntry
from headrace.telemetry import emit, logger

ABANDONED_AFTER = 300  # a roster entry whose batch was never stored
CHORE_SECONDS = 35  # for those that go on at the next sweep


class SweepFailed(Exception):
    pass


def sweep(stack: Stack) -> None:
    alive, survey = stack.batch_machine.running(), Survey(stack)
    unreadable: dict[Key[Any], UnreadableRecord] = {}
    batches, entries = unfinished_batches(stack, unreadable.__setitem__), stack.models.entries()
    steering = steering_of(stack, (batch.owner for batch in batches))

    def unheld(model: str) -> list[Batch]:
        """Only these count as work for a model, so a pause or a budget lets its servers be scaled down."""
        return [batch for batch in batches if model in batch.models and not steering.hold_on_batch(batch, model)]

    chores: dict[str, Callable[[], None]] = {
        f"model {entry.name}": partial(_tend_model, stack, entry, unheld(entry.name)) for entry in entries
    }
    chores |= {batch.id: partial(_tend_batch, stack, batch, alive, survey) for batch in batches}
    deployments = _deployments(stack, entries, unreadable.__setitem__)
    chores |= {
        f"deployment {each.model}": partial(tend_managed_model, stack, each, unheld(each.model)) for each in deployments
    }
    chores["rosters"] = partial(_tidy_rosters, stack, {*unreadable, *(batch.key for batch in batches)})
    chores["tags"] = partial(tag_earlier_batches, stack, stack.now() + CHORE_SECONDS)
    chores["erasures"] = partial(finish_erasures, stack, stack.now() + CHORE_SECONDS)
    # One bad record must not keep the sweeper from the rest.
    with ThreadPoolExecutor(8) as pool:
        outcomes = {name: pool.submit(chore) for name, chore in chores.items()}
    failed = {name: error for name, outcome in outcomes.items() if (error := outcome.exception())}
    failed |= {f"reading {key.pk} {key.sk}": error for key, error in unreadable.items()}
    for name, error in failed.items():
        logger.error("A chore failed", chore=name, exc_info=error)
    if failed:
        raise SweepFailed(f"{len(failed)} of the sweeper's chores failed; the log has each.")


def _deployments(stack: Stack, entries: list[ModelEntry], unreadable: OnUnreadable) -> list[Deployment]:
    """A model may become a managed one while its batch runs, and has no record then."""
    blanks = {entry.name: Deployment(entry.name) for entry in entries if entry.settings.get("deploy")}
    return list((blanks | {each.model: each for each in all_deployments(stack, unreadable)}).values())


def _tend_model(stack: Stack, entry: ModelEntry, batches: list[Batch]) -> None:
    model, now = entry.model, stack.now()
    # Lines count from the moment they are validated, so that a fleet at zero is scaled up for the first check.
    lines_left = sum(
        part.lines
        for batch in batches
        if batch.status == "validating" and batch.plan
        for part in batch.plan.parts
        if part.model == model.name
    )
    stored = backlogs_of(stack, model.name)
    backlogs = steering_of(stack, (backlog.owner for backlog in stored)).sendable(stored, now)
    if backlogs:
        wake_for_spare_shards(stack, model)
    lines_left += sum(work.backlog.lines - work.tally.lines for work in work_of(stack, backlogs))
    in_flight = sum(lane.in_flight for lane in lanes_of(stack, model) if lane.is_held(now))
    emit({"Backlog": lines_left, "CallsInFlight": in_flight}, model=model.name)
    for backlog in stored:
        if backlog.opened:
            count_usage(stack, backlog, model.price)


def _tend_batch(stack: Stack, batch: Batch, alive: set[str], survey: Survey) -> None:
    if batch.execution_name not in alive and (status := stack.batch_machine.status(batch.execution_name)) != "RUNNING":
        if batch.id not in stack.state.need(Roster.at(batch.owner)).batches:
            return  # it was announced a moment ago
        if status is not None:
            dead = batch.run
            batch = stack.state.change(batch.key, lambda latest: latest.replace_run(dead))
            logger.warning("Replacing a dead execution", batch_id=batch.id, status=status, run=batch.run)
        start_execution(stack, batch)
    elif is_wait_over(stack, batch):
        stack.batch_machine.resume(batch.token)
    else:
        _watch(stack, batch, survey)


def _watch(stack: Stack, batch: Batch, survey: Survey) -> None:
    """Sample a running batch's progress, and raise an event when it stalls or falls behind its deadline."""
    now, warnings = stack.now(), set()
    history.sample(stack, batch)
    for work in work_of(stack, [backlog for backlog in stored_backlogs(stack, batch) if backlog.is_wanted(now)]):
        with suppress(Missing):  # the batch has ended meanwhile
            if survey.awaits_its_turn(work):
                stack.state.change(work.backlog.key, Backlog.wait_for_turn)
            else:
                warnings |= work.backlog.warnings(work.tally.lines, now)
                stack.state.change(work.backlog.key, partial(Backlog.sample, done=work.tally.lines, now=now))
    if fresh := sorted(warnings - set(batch.warned)):
        view = survey.describe(batch).model_dump(exclude={"errors"})
        for warning in fresh:
            stack.bus.publish(f"batch.{warning}", {"owner": batch.owner, "batch": view})
            logger.warning("A batch needs attention", batch_id=batch.id, warning=warning)
    if warnings != set(batch.warned):
        stack.state.change(batch.key, lambda latest: latest.note_warnings(sorted(warnings)))


def _tidy_rosters(stack: Stack, stored: set[Key[Batch]]) -> None:
    for roster in all_rosters(stack):
        for batch_id, entered in roster.batches.items():
            if Batch.at(batch_id) not in stored and stack.now() > entered + ABANDONED_AFTER:
                stack.state.change(roster.key, partial(Roster.strike_off, batch_id=batch_id))

"""No line is sent until every model that the batch names has passed a check."""

import asyncio
from dataclasses import dataclass

import aiohttp

from headrace.aws.deployments import recipe_of, steer
from headrace.aws.reads import lanes_of
from headrace.aws.stack import Stack
from headrace.backends.check import check
from headrace.backends.session import open_session
from headrace.batches.steps import change_batch
from headrace.domain.batches import Batch
from headrace.domain.deployments import DOING
from headrace.domain.faults import Fault, quoted
from headrace.domain.lanes import Health
from headrace.domain.models import Model
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.plans import Part
from headrace.domain.replies import Trouble
from headrace.models.connect import CHECK_SECONDS, NoRoom, backend_for, borrowed


@dataclass(frozen=True)
class Wait:
    reason: str
    spends_grace: bool = True


def await_models(stack: Stack, batch: Batch) -> Outcome:
    if batch.status != "validating" or batch.plan is None or batch.split_at is None:
        return DONE
    parts = [part for part in batch.plan.parts if part.model in batch.grace_from]
    findings = dict(zip((part.model for part in parts), asyncio.run(_examine_all(stack, batch, parts)), strict=True))
    faults = [finding for finding in findings.values() if isinstance(finding, Fault)]
    waits = {model: finding for model, finding in findings.items() if isinstance(finding, Wait)}
    now = stack.now()
    if faults:
        change_batch(stack, batch, lambda latest: latest.reject(faults, now))
    elif now >= batch.deadline:
        change_batch(stack, batch, lambda latest: latest.expire_unstarted(now))
    elif not waits:
        change_batch(stack, batch, lambda latest: latest.start(now))
    else:
        grace_from = {model: batch.grace_from[model] if wait.spends_grace else now for model, wait in waits.items()}
        reason = next(iter(waits.values())).reason
        change_batch(stack, batch, lambda latest: latest.await_models(grace_from, reason))
        # Slower as time passes, since each look costs state transitions and an execution has only so many.
        return Outcome(again=True, seconds=max(1, int(min((now - batch.split_at) / 10, 15, batch.deadline - now))))
    return DONE


async def _examine_all(stack: Stack, batch: Batch, parts: list[Part]) -> list[Fault | Wait | None]:
    async with open_session() as session:
        return await asyncio.gather(*(_examine(stack, session, batch, part) for part in parts))


async def _examine(stack: Stack, session: aiohttp.ClientSession, batch: Batch, part: Part) -> Fault | Wait | None:
    def fault(code: str, problem: str) -> Fault:
        cause = f"model {quoted(part.model)} {problem}"
        return Fault.at(part.first_line, code, cause, "body.model").in_file(part.first_file)

    entry = await asyncio.to_thread(stack.models.entry, part.model)
    if entry is None:
        return fault("model_not_found", 'is no longer registered. See "headrace models list".')
    if entry.problem:
        return fault("model_unavailable", f"cannot be used. {entry.problem}")
    if entry.deactivated:
        return fault("model_unavailable", f'is deactivated: {entry.deactivated} "headrace models apply" turns it on.')
    model, since, ready_at = entry.model, batch.split_at or 0, 0.0
    if model.deploy:
        recipe = await asyncio.to_thread(recipe_of, stack, model)
        if recipe is None:
            return fault("model_unavailable", 'has no staged weights. Run "headrace models deploy" for it once.')
        deployment = await asyncio.to_thread(steer, stack, model.name, lambda it: it.wake(recipe, since, stack.now()))
        if deployment.failure:
            return fault("model_unavailable", f"could not be deployed. {deployment.failure.cause}")
        if deployment.stage:
            return Wait(f"model {quoted(model.name)} to be deployed: {DOING[deployment.stage]}", spends_grace=False)
        ready_at = deployment.ready_at
    try:
        trouble = await _trouble_with(stack, session, model, since, ready_at)
    except NoRoom:
        return Wait(f"a free slot in which to check model {quoted(model.name)}", spends_grace=False)
    if trouble is None:
        return None
    if stack.now() < batch.grace_from[part.model] + model.startup_grace_seconds:
        return Wait(f"model {quoted(model.name)} to pass a check. {trouble.message}")
    return fault("model_unavailable", f"passed no check in {model.startup_grace_seconds:g} s. {trouble.message}")


async def _trouble_with(
    stack: Stack, session: aiohttp.ClientSession, model: Model, since: float, ready_at: float
) -> Trouble | None:
    lanes, now = await asyncio.to_thread(lanes_of, stack, model), stack.now()
    # A managed model's endpoints all have one address, so what was seen of an earlier one is told by its time.
    if any(lane.vouches(model.address, since, now) and lane.health.healthy_at > ready_at for lane in lanes):
        return None
    at_work = [lane for lane in lanes if lane.is_held(now) and lane.health.address == model.address]
    if at_work and all(lane.health.trouble for lane in at_work):
        return at_work[0].health.trouble  # those workers are checking every few seconds already
    backend = await asyncio.to_thread(backend_for, stack, session, model)
    async with borrowed(stack, model, patience=5) as visit:
        found = await check(backend, model, min(model.timeout, CHECK_SECONDS))
        trouble = found if isinstance(found, Trouble) else None
        if trouble is None:
            visit.health = Health(model.address, int(stack.now()))
    if at_work and trouble and trouble.cause in ("timeout", "overload"):
        raise NoRoom(model)  # it is our own lines that keep the endpoint busy
    return trouble

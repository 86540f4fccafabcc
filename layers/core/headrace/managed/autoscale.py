"""The sweeper's care of a managed model: an endpoint while there is work, and none otherwise."""

from headrace.aws.deployments import endpoint_of, execution_name, recipe_of, steer
from headrace.aws.reads import lanes_of, stored_backlogs
from headrace.aws.stack import Stack
from headrace.domain.batches import Batch
from headrace.domain.deployments import CHANGED, TRY_AGAIN_AFTER, Deployment
from headrace.domain.registrations import ModelEntry
from headrace.telemetry import logger


def tend_deployment(stack: Stack, deployment: Deployment, batches: list[Batch]) -> None:
    deployment = _revive(stack, deployment)
    name, now = deployment.model, stack.now()
    entry = stack.models.entry(name)
    if deployment.state in ("deploying", "ready") and (reason := _reason_to_go(stack, deployment, entry)):
        generation = deployment.generation
        deployment = steer(stack, name, lambda latest: latest.retire(generation, reason, now))
    if entry is None or entry.deactivated or not (deploy := entry.model.deploy):
        return
    mine = [batch for batch in batches if name in batch.models]
    running = [batch for batch in mine if _has_lines_for(stack, batch, name)]
    if running and (recipe := recipe_of(stack, entry.model)):
        # A batch that is still validating wakes the model itself, once its file has passed.
        since = max(batch.times["in_progress"] for batch in running)
        if not deployment.is_hopeless(recipe):
            since = max(since, int(now) - TRY_AGAIN_AFTER)
        steer(stack, name, lambda latest: latest.wake(recipe, since, now))
    elif deployment.state == "ready":
        is_probed = any(share.until > now for lane in lanes_of(stack, entry.model) for share in lane.shares.values())
        if is_probed or any(batch.status == "validating" for batch in mine):
            steer(stack, name, Deployment.note_use)
        else:
            steer(stack, name, lambda latest: latest.note_idle(deploy.idle_minutes, now))


def _revive(stack: Stack, deployment: Deployment) -> Deployment:
    """See that a record on the move has an execution. Another carries on from the stage where one died."""
    if not deployment.is_moving:
        return deployment
    status = stack.model_machine.status(execution_name(stack, deployment))
    if status == "RUNNING":
        return deployment
    logger.warning("A deployment has no running execution", model=deployment.model, status=status)
    if status is None:  # it was never started, which steering does
        return steer(stack, deployment.model, lambda _: None)
    return steer(stack, deployment.model, lambda latest: latest.replace_run(deployment.run))


def _reason_to_go(stack: Stack, deployment: Deployment, entry: ModelEntry | None) -> str | None:
    if entry is None or not entry.model.deploy:
        return "it is no longer a managed model"
    if entry.deactivated:
        return "it was deactivated"
    if recipe_of(stack, entry.model) != deployment.recipe:
        return CHANGED
    if deployment.state == "ready":
        status = stack.endpoints.status(endpoint_of(stack, deployment.model))
        if status is None or status.name in ("Failed", "Deleting"):
            return "its endpoint failed or was deleted"
    return None


def _has_lines_for(stack: Stack, batch: Batch, model_name: str) -> bool:
    backlogs = stored_backlogs(stack, batch) if batch.status == "in_progress" else []
    return any(backlog.model == model_name and backlog.is_wanted(stack.now()) for backlog in backlogs)

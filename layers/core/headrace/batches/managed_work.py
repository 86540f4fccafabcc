"""The sweeper's look at a managed model together with the batches that are running on it."""

from headrace.aws.deployments import deployment_of, recipe_of
from headrace.aws.reads import backlogs_of
from headrace.aws.stack import Stack
from headrace.batches.lifecycle import fail
from headrace.batches.progress import Work, work_of
from headrace.domain.batches import Batch
from headrace.domain.capacity import Demand
from headrace.domain.deployments import Deployment
from headrace.domain.faults import Fault, quoted
from headrace.managed.autoscale import tend_deployment
from headrace.managed.resize import resize


def tend_managed_model(stack: Stack, deployment: Deployment, batches: list[Batch]) -> None:
    """`batches` are those that no pause or budget holds."""
    tend_deployment(stack, deployment, batches)
    model = stack.models.usable(deployment.model)
    if model is None or model.deploy is None:
        return
    deployment, now = deployment_of(stack, model.name), stack.now()
    running = {batch.id: batch for batch in batches if batch.status == "in_progress"}
    backlogs = [each for each in backlogs_of(stack, model.name) if each.batch_id in running and each.is_wanted(now)]
    if deployment.state == "ready":
        # An endpoint that was never meant to grow is left as it is, even if it was enlarged by hand.
        if model.deploy.max_instances > 1 or deployment.capacity.asked > 1:
            demands = [_demand(work, now) for work in work_of(stack, backlogs)]
            resize(stack, deployment, demands, model.deploy.max_instances)
    elif (recipe := recipe_of(stack, model)) and deployment.is_hopeless(recipe):
        for backlog in backlogs:
            fail(stack, running[backlog.batch_id], _no_endpoint(deployment))


def _demand(work: Work, now: float) -> Demand:
    backlog, done = work.backlog, work.tally.lines
    return Demand(backlog.lines - done, backlog.deadline, backlog.steady_rate(done, now))


def _no_endpoint(deployment: Deployment) -> Fault:
    assert deployment.failure
    message = (
        f"The endpoint of model {quoted(deployment.model)} could not be replaced, in {deployment.failures} tries. "
        f"{deployment.failure.cause} Stored results can still be read, and the rest retried once the model deploys."
    )
    return Fault("model_unavailable", message)

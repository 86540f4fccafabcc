"""Adding instances to a live endpoint, and giving them back. The endpoint serves throughout."""

from collections.abc import Sequence

from headrace.aws.deployments import endpoint_of
from headrace.aws.sagemaker import Refused
from headrace.aws.stack import Stack
from headrace.domain.capacity import Capacity, Demand
from headrace.domain.deployments import Deployment
from headrace.managed.deploy import change_deployment
from headrace.telemetry import logger


def resize(stack: Stack, deployment: Deployment, demands: Sequence[Demand], most: int) -> None:
    status = stack.endpoints.status(endpoint_of(stack, deployment.model))
    if status is None or status.name != "InService":
        return
    capacity, now = deployment.capacity, stack.now()
    capacity.observe(status.instances, sum(demand.rate for demand in demands), status.reason, now)
    _ask(stack, deployment.model, capacity, capacity.wanted(demands, deployment.start_up, most, now))
    change_deployment(stack, deployment, lambda latest: latest.note_capacity(capacity))


def _ask(stack: Stack, model_name: str, capacity: Capacity, wanted: int) -> None:
    """For `wanted` instances, or for as many as the account's quota allows."""
    while wanted != capacity.instances:
        try:
            stack.endpoints.resize(endpoint_of(stack, model_name), wanted)
        except Refused as refusal:
            if wanted < capacity.instances:
                raise  # they go on being paid for, so the sweeper's alarm must ring
            logger.warning("An endpoint may not grow", model=model_name, wanted=wanted, cause=str(refusal))
            wanted = wanted - 1 if refusal.is_quota else capacity.instances
            capacity.refuse(wanted, str(refusal), stack.now())
        else:
            logger.info("An endpoint is being resized", model=model_name, instances=capacity.instances, wanted=wanted)
            capacity.ask(wanted)
            return

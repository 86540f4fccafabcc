"""Checks and profiles of models, from where the workers stand."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.aws.stack import Stack
from headrace.batches.await_models import await_models
from headrace.batches.steps import run_step
from headrace.managed.check_endpoint import verify
from headrace.managed.deploy import run_model_step
from headrace.models.checker_steps import check_round, profile_part
from headrace.telemetry import logger

stack = Stack.of_this_function()


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    match event["step"]:
        case "admit":
            return run_step(stack, event, lambda batch: await_models(stack, batch))
        case "verify":
            return run_model_step(stack, event, verify)
        case "check":
            return check_round(stack, event)
        case "profile":
            return profile_part(stack, event, stack.now() + context.get_remaining_time_in_millis() / 1000)
    raise ValueError(f"The checker has no step {event['step']!r}.")

"""The state machine's last steps."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.aws.stack import Stack
from headrace.batches.notify import announce, call_webhook
from headrace.batches.steps import run_step
from headrace.telemetry import logger

stack = Stack.of_this_function()
STEPS = {"announce": announce, "webhook": call_webhook}


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], _: LambdaContext) -> dict[str, Any]:
    return run_step(stack, event, lambda batch: STEPS[event["step"]](stack, batch))

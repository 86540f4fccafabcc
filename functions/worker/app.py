"""A message on the shard queue wakes a worker for one model."""

import asyncio
from typing import Any

from aws_lambda_powertools.utilities.data_classes import SQSEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.aws.stack import Stack
from headrace.telemetry import logger
from headrace.worker.invocation import work

stack = Stack.of_this_function()


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    (message,) = SQSEvent(event).records
    model = message.json_body["model"]
    logger.append_keys(model=model)
    asyncio.run(work(stack, model, context.get_remaining_time_in_millis() / 1000))

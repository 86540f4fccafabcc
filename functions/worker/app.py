"""A message on the shard queue wakes a worker for one model, or is a watchdog that looks after one."""

from typing import Any

import uvloop
from aws_lambda_powertools.utilities.data_classes import SQSEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.aws.stack import Stack
from headrace.batches.wake_workers import watch
from headrace.telemetry import logger
from headrace.worker.invocation import work

stack = Stack.of_this_function()


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    (message,) = SQSEvent(event).records
    model = message.json_body["model"]
    logger.append_keys(model=model)
    if watched := message.json_body.get("watch"):
        watch(stack, model, watched["lane"], watched["worker"])
    else:
        seconds, memory = context.get_remaining_time_in_millis() / 1000, int(context.memory_limit_in_mb) << 20
        uvloop.run(work(stack, model, seconds, memory))

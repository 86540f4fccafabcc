"""S3 events, by way of the upload queue."""

from typing import Any

from aws_lambda_powertools.utilities.data_classes import SQSEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.aws.stack import Stack
from headrace.batches.s3_intake import receive
from headrace.telemetry import logger

stack = Stack.of_this_function()


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], _: LambdaContext) -> None:
    for message in SQSEvent(event).records:
        for record in message.json_body.get("Records", []):  # S3's test event has none
            receive(stack, record)

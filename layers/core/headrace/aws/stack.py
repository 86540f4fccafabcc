"""Everything that a use case can reach, in one object."""

import gc
import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import boto3

from headrace.aws import clients
from headrace.aws.batch_objects import BatchObjects
from headrace.aws.dynamodb import Table
from headrace.aws.messaging import Bus, Machine, Queue
from headrace.aws.model_registry import ModelRegistry
from headrace.aws.result_rows import Rows
from headrace.aws.s3 import Objects
from headrace.aws.s3_removal import Removal
from headrace.aws.sagemaker import Endpoints
from headrace.aws.secrets import Secrets
from headrace.settings import Settings


def quiet_the_collector() -> None:
    """By default it keeps walking the imports and the lines in hand, for an eighth of a worker's CPU."""
    gc.freeze()
    gc.set_threshold(20_000)


class Stack:
    """Clients are made on first use, so a function pays only for the services that it calls."""

    def __init__(self, settings: Settings, session: boto3.Session, clock: Callable[[], float] = time.time) -> None:
        self.settings, self.session, self.now = settings, session, clock
        self._clients: dict[str, Any] = {}

    @classmethod
    def of_this_function(cls) -> Self:
        """Called once, as the function starts."""
        quiet_the_collector()
        return cls(Settings.read(os.environ), boto3.Session())

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = clients.client(self.session, service)
        return self._clients[service]

    @cached_property
    def state(self) -> Table:
        return Table(self.client("dynamodb"), self.settings.state_table)

    @cached_property
    def registry(self) -> Table:
        return Table(self.client("dynamodb"), self.settings.registry_table)

    @cached_property
    def models(self) -> ModelRegistry:
        return ModelRegistry(self.registry)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.client("dynamodb"), self.settings.results_table, self.objects, self.settings.data_bucket)

    @cached_property
    def objects(self) -> Objects:
        return Objects(self.client("s3"))

    @cached_property
    def removal(self) -> Removal:
        return Removal(self.client("s3"))

    @cached_property
    def batch_objects(self) -> BatchObjects:
        return BatchObjects(self.objects, self.settings.data_bucket)

    @cached_property
    def shard_queue(self) -> Queue:
        return Queue(self.client("sqs"), self.settings.shard_queue_url)

    @cached_property
    def upload_queue(self) -> Queue:
        return Queue(self.client("sqs"), self.settings.upload_queue_url)

    @cached_property
    def batch_machine(self) -> Machine:
        return Machine(self.client("stepfunctions"), self.settings.batch_machine_arn)

    @cached_property
    def model_machine(self) -> Machine:
        return Machine(self.client("stepfunctions"), self.settings.model_machine_arn)

    @cached_property
    def endpoints(self) -> Endpoints:
        return Endpoints(self.client("sagemaker"), self.settings)

    @cached_property
    def bus(self) -> Bus:
        return Bus(self.client("events"), self.settings.stack_name)

    @cached_property
    def model_keys(self) -> Secrets:
        return Secrets(self.client("secretsmanager"), f"{self.settings.stack_name}/models")

    @cached_property
    def webhook_secrets(self) -> Secrets:
        return Secrets(self.client("secretsmanager"), f"{self.settings.stack_name}/webhooks")

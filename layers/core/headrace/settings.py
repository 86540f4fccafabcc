"""The stack's wiring, as template.yaml puts it into every function's environment."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=str.upper, validate_by_name=True)

    stack_name: str
    state_table: str
    registry_table: str
    results_table: str
    output_bucket: str
    data_bucket: str
    shard_queue_url: str
    upload_queue_url: str
    batch_machine_arn: str
    model_machine_arn: str
    endpoint_prefix: str
    endpoint_role_arn: str
    vllm_image: str
    inference_ami: str
    log_group: str
    retention_days: int
    max_input_bytes: int
    max_requests: int
    parallel_functions: int = 7  # an earlier release's stack does not say

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        return cls.model_validate(dict(environment))

    @property
    def retention_seconds(self) -> int:
        return self.retention_days * 86_400

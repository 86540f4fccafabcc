"""Usage, status and erasures as users see them, through the API, the command and the console."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Report(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)


class UsageRow(Report):
    date: str = Field(description="The UTC day.", examples=["2027-01-15"])
    owner: str
    model: str
    requests: int = Field(description="The lines that were answered.")
    input_tokens: int
    cached_tokens: int = Field(description="Among the input tokens.")
    output_tokens: int
    cost: float | None = Field(description="In dollars. Null where the model had no price.")


class Removed(Report):
    """What one call removed. A call that carries on an earlier one counts only its own part."""

    objects: int = Field(default=0, description="In S3, each version counted.")
    results: int = Field(default=0, description="Result lines in the results table.")

    def __add__(self, other: "Removed") -> "Removed":
        return Removed(objects=self.objects + other.objects, results=self.results + other.results)


class BatchDeleted(Report):
    id: str
    object: Literal["batch"] = "batch"
    deleted: bool = True
    finished: bool = Field(description="If not, the stack carries on by itself. Repeating the call is quicker.")
    removed: Removed
    kept: list[str] = Field(description="What is not removed, in sentences.")


class OwnerErased(Report):
    owner: str
    keys: int
    batches: int
    files: int
    removed: Removed
    kept: list[str]


class BudgetRow(Report):
    owner: str
    monthly_tokens: int
    used_tokens: int = Field(description="Input and output, in this UTC month.")


ModelHealth = Literal["up", "down", "paused", "asleep", "unknown"]


class ReplicaStatus(Report):
    address: str | None = Field(description="Null except for an operator.")
    health: ModelHealth
    calls_in_flight: int
    limit: int | None = Field(description="The calls that workers allow it at the moment. Null while there are none.")
    trouble: str | None = Field(description="Why it is down. Null except for an operator.")


class DeploymentStage(Report):
    name: str = Field(examples=["weights", "create", "start", "check", "remove"])
    began_at: float
    ended_at: float | None
    failed: bool


class ProfileLevel(Report):
    concurrency: int
    requests_per_second: float
    tokens_per_second: float


class LastProfile(Report):
    measured_at: int
    levels: list[ProfileLevel]
    recommended: int | None = Field(description="A level's concurrency. Null where every level had errors.")


class ModelStatus(Report):
    name: str
    health: ModelHealth = "unknown"
    backlog: int = Field(default=0, description="The lines of all owners' running batches that have no result yet.")
    calls_in_flight: int = 0
    limit: int | None = Field(default=None, description="On the calls in flight, at the moment.")
    tokens_per_second: float = Field(default=0, description="Input and output, over the last half minute.")
    stage: str | None = Field(default=None, description="Of a managed model that is being deployed or removed.")
    replicas: list[ReplicaStatus] = []
    stages: list[DeploymentStage] = Field(default=[], description="Of a managed model's last deployment.")
    profile: LastProfile | None = Field(default=None, description='What "headrace models profile" last measured.')


class StackStatus(Report):
    models: list[ModelStatus]

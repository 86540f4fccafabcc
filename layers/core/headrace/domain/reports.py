"""Usage, status and erasures as users see them, through the API, the command and the console."""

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

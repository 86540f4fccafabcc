"""What a model's tokens cost its users."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Dollars = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]


class Price(BaseModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars
    cached_input: Dollars
    output: Dollars = 0

    @model_validator(mode="before")
    @classmethod
    def _cached_input_defaults_to_input(cls, given: Any) -> Any:
        return {"cached_input": given.get("input")} | given if isinstance(given, dict) else given

    def of(self, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """The cached tokens are among the input tokens."""
        cached = min(cached_tokens, input_tokens)
        return ((input_tokens - cached) * self.input + cached * self.cached_input + output_tokens * self.output) / 1e6

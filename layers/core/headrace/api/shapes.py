"""What the bodies of requests and replies have in common."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

OwnerFilter = Annotated[str, Field(max_length=64, description="For an operator: only this owner's.")]


class Shape(BaseModel):
    # A cold start builds only the shapes that its request uses.
    model_config = ConfigDict(
        defer_build=True, hide_input_in_errors=True, json_schema_serialization_defaults_required=True
    )


class ExpiresAfter(Shape):
    anchor: Literal["created_at"]
    seconds: int = Field(ge=3600, description="More than the stack's retention is cut down to that.")

    @staticmethod
    def within(retention: int, wish: "ExpiresAfter | None") -> int:
        return min(wish.seconds, retention) if wish else retention

"""What a batch says on behalf of its lines."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LineOptions:
    endpoint: str | None = None  # for a first request without a url, while the batch has no endpoint
    model: str | None = None  # for a body that names none

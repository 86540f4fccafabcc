"""A batch as users see it, through the API and in batch.json."""

from typing import Literal

from pydantic import BaseModel, Field

from headrace.domain.batches import Batch, Status
from headrace.domain.results import Tally


class BatchError(BaseModel):
    code: str
    line: int | None
    message: str
    param: str | None


class BatchErrors(BaseModel):
    object: Literal["list"] = "list"
    data: list[BatchError]


class RequestCounts(BaseModel):
    total: int
    completed: int
    failed: int


class InputTokensDetails(BaseModel):
    cached_tokens: int


class OutputTokensDetails(BaseModel):
    reasoning_tokens: int


class Usage(BaseModel):
    input_tokens: int
    input_tokens_details: InputTokensDetails
    output_tokens: int
    output_tokens_details: OutputTokensDetails
    total_tokens: int


class Progress(BaseModel):
    requests_per_second: float = 0
    seconds_left: int | None = None
    waiting_for: str | None = Field(default=None, description="In plain words; null while lines are flowing.")


class Efficiency(BaseModel):
    tokens_per_second: float | None = Field(description="In and out, from its start to its last call. Null until then.")
    cached_share: float | None = Field(description="Of the prompt tokens. Null where the server does not report it.")


class Diagnostics(BaseModel):
    execution: str
    log_group: str


class BatchObject(BaseModel):
    id: str
    object: Literal["batch"] = "batch"
    endpoint: str = Field(description="Empty until the first request of an S3 upload has been read.")
    model: str | None = Field(description="Null where the file mixes models.")
    errors: BatchErrors | None
    input_file_id: str
    completion_window: str
    status: Status
    output_file_id: str | None
    error_file_id: str | None
    created_at: int
    in_progress_at: int | None = None
    expires_at: int
    finalizing_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None
    request_counts: RequestCounts
    truncated_requests: int = Field(default=0, description="Of the completed, those cut at their token limit.")
    usage: Usage
    metadata: dict[str, str] | None
    on_invalid_line: Literal["fail", "skip"]
    warnings: list[str] = Field(default=[], description="A sentence for each option that had no effect.")
    progress: Progress | None = Field(description="Null once the batch has ended.")
    retry_of: str | None
    retries: list[str]
    diagnostics: Diagnostics
    owner: str = ""
    priority: int = Field(default=0, description="Among its owner's batches, the higher goes first.")
    paused: bool = False
    source: str | None = Field(default=None, description="Its S3 address or its file's name, or which it retries.")
    cost: float | None = Field(default=None, description="In dollars. Null where none of its models has a price.")
    efficiency: Efficiency | None = Field(default=None, description="Null until the model has reported a token.")


def batch_object(batch: Batch, tally: Tally, progress: Progress | None, diagnostics: Diagnostics) -> BatchObject:
    errors = [BatchError(code=f.code, line=f.line, message=f.message, param=f.param) for f in batch.errors]
    return BatchObject(
        id=batch.id,
        endpoint=batch.endpoint or "",
        model=batch.models[0] if len(batch.models) == 1 else None,
        errors=BatchErrors(data=errors) if errors else None,
        input_file_id=batch.input_file_id,
        completion_window=batch.completion_window,
        status=batch.status,
        output_file_id=batch.output_file_id,
        error_file_id=batch.error_file_id,
        created_at=int(batch.created_at),
        expires_at=batch.deadline,
        **{f"{status}_at": time for status, time in batch.times.items()},
        request_counts=RequestCounts(
            total=batch.plan.requests if batch.started and batch.plan else 0,
            completed=tally.completed,
            failed=tally.failed,
        ),
        truncated_requests=tally.truncated,
        usage=Usage(
            input_tokens=tally.input_tokens,
            input_tokens_details=InputTokensDetails(cached_tokens=tally.cached_tokens),
            output_tokens=tally.output_tokens,
            output_tokens_details=OutputTokensDetails(reasoning_tokens=tally.reasoning_tokens),
            total_tokens=tally.tokens,
        ),
        metadata=batch.metadata,
        on_invalid_line="skip" if batch.skip_invalid else "fail",
        warnings=batch.warnings,
        progress=progress,
        retry_of=batch.retry_of,
        retries=batch.retries,
        diagnostics=diagnostics,
        owner=batch.owner,
        priority=batch.priority,
        source=batch.source,
        cost=batch.cost,
        efficiency=_efficiency(batch, tally),
    )


def _efficiency(batch: Batch, tally: Tally) -> Efficiency | None:
    if not tally.tokens:
        return None
    began, stopped = batch.times.get("in_progress"), batch.times.get("finalizing") or batch.times.get("cancelling")
    is_reported = tally.input_tokens and (tally.cache_reports or tally.cached_tokens)
    return Efficiency(
        tokens_per_second=round(tally.tokens / max(stopped - began, 1), 1) if began and stopped else None,
        cached_share=round(tally.cached_tokens / tally.input_tokens, 4) if is_reported else None,
    )

"""/v1/batches"""

import json
from typing import Annotated, Any, Literal

from aws_lambda_powertools.event_handler import Response
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from headrace.api.call import Call
from headrace.api.errors import Refusal
from headrace.api.idempotency import open_once
from headrace.api.paging import Page, page_size
from headrace.api.replies import JSON, inline
from headrace.api.routing import Routes
from headrace.api.shapes import ExpiresAfter, OwnerFilter, Shape
from headrace.batches import listing, steering
from headrace.batches.create import Options, new_batch
from headrace.batches.lenient_options import LENIENT, unknown_fields, with_lenient
from headrace.batches.progress import describe
from headrace.batches.read_results import results_page
from headrace.batches.retry import Retry, checked_overrides, new_retry
from headrace.batches.views import view_of, views_of
from headrace.domain.batch_view import BatchObject
from headrace.domain.batches import Batch, Status, window_seconds
from headrace.domain.faults import quoted
from headrace.domain.files import File
from headrace.domain.models import Endpoint
from headrace.domain.reports import BatchDeleted
from headrace.domain.results import place_of
from headrace.domain.steering import HIGHEST_PRIORITY
from headrace.inputs.lines import endpoint_of
from headrace.owners.access import find_visible

routes = Routes()


def _a_window(window: str) -> str:
    window_seconds(window)
    return window


def _an_endpoint(url: object) -> object:
    return endpoint_of(url) or url if isinstance(url, str) else url


Window = Annotated[
    str,
    AfterValidator(_a_window),
    Field(description="From 10s to 7d.", examples=["24h"], json_schema_extra={"pattern": "^[0-9]{1,7}[smhd]$"}),
]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


class Opening(Shape):
    """The body of a call that opens a batch."""

    model_config = ConfigDict(extra="allow")

    def warnings(self) -> list[str]:
        return unknown_fields(list(self.model_extra or {}), list(type(self).model_fields))

    def parameters(self) -> dict[str, Any]:
        """What a repeat of the call must repeat. Later fields count only if given, to match older receipts."""
        ignored, later = {"idempotency_key", *(self.model_extra or {})}, {*LENIENT, "truncated", "overrides"}
        return self.model_dump(exclude=ignored | (later - self.model_fields_set))


class NewBatch(Opening):
    input_file_id: str
    endpoint: Annotated[Literal[Endpoint, "auto"], BeforeValidator(_an_endpoint)] = Field(
        description='The leading slash and /v1 may be left out. "auto" is the first request\'s, as for an S3 upload.'
    )
    completion_window: Window
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None
    on_invalid_line: Literal["fail", "skip"] = "fail"
    model: Any = Field(default=None, description="A registered model's name, for lines that name none.")
    priority: Any = Field(default=None, description="A whole number. Among its owner's batches, the higher goes first.")
    idempotency_key: str | None = None


class NewRetry(Opening):
    completion_window: Window | None = None
    truncated: bool | None = Field(default=None, description="Ask again for the answers that were cut, too.")
    overrides: Annotated[dict[str, Any], AfterValidator(checked_overrides)] | None = Field(
        default=None, description="Body fields to set on every line. null removes one.", examples=[{"max_tokens": 200}]
    )
    idempotency_key: str | None = None


class BatchChange(Shape):
    priority: int = Field(ge=-HIGHEST_PRIORITY, le=HIGHEST_PRIORITY)


class BatchQuery(Shape):
    after: str = ""
    limit: int = Field(default=20, ge=1, le=100)
    status: Literal[Status, "unfinished"] | None = None
    model: str = Field(default="", max_length=200, description="Only the batches with lines for this model.")
    owner: OwnerFilter = ""


class ResultQuery(Shape):
    after: str = Field(default="", description="The last_id of the page before.")
    limit: int = Field(default=100, ge=1, le=1000)


class BatchList(Page[BatchObject]):
    pass


class ResultList(Shape):
    object: Literal["list"] = "list"
    data: list[dict[str, Any]] = Field(description="Lines as they stand in the output and error files.")
    last_id: str | None
    has_more: bool


@routes.add("POST", "/batches", idempotent=True)
def create_batch(call: Call, body: NewBatch) -> BatchObject:
    """Start a batch."""
    options = Options(
        endpoint=None if body.endpoint == "auto" else body.endpoint,
        completion_window=body.completion_window,
        metadata=body.metadata,
        skip_invalid=body.on_invalid_line == "skip",
        output_seconds=body.output_expires_after.seconds if body.output_expires_after else None,
    ).warning(*body.warnings())

    def make(batch_id: str) -> Batch:
        file = call.find(File, body.input_file_id, "input_file_id")
        if file.purpose != "batch":
            message = f'File {file.id} holds results. Give one with the purpose "batch", or retry its batch.'
            raise Refusal.invalid("input_file_id", message)
        return new_batch(call.stack, batch_id, file, with_lenient(call.stack, call.owner, options, dict(body)))

    return describe(call.stack, open_once(call, body.idempotency_key, body.parameters(), make))


@routes.add("GET", "/batches")
def list_batches(call: Call, query: BatchQuery) -> BatchList:
    """List the owner's batches, or for an operator every owner's, newest first."""
    wanted = listing.BatchFilter(query.owner or None, query.status, query.model or None)
    batches = listing.list_batches(call.stack, call.caller, wanted, query.after, page_size(query.limit))
    return BatchList.of(views_of(call.stack, call.caller, batches), query.limit)


@routes.add("GET", "/batches/<batch_id>")
def retrieve_batch(call: Call, batch_id: str) -> BatchObject:
    """Describe a batch, with its counts, usage and progress so far."""
    return view_of(call.stack, call.caller, find_visible(call.stack, call.caller, batch_id))


@routes.add("POST", "/batches/<batch_id>")
def update_batch(call: Call, batch_id: str, body: BatchChange) -> BatchObject:
    """Change an unfinished batch's priority."""
    return view_of(call.stack, call.caller, steering.prioritize_batch(call.stack, call.caller, batch_id, body.priority))


@routes.add("POST", "/batches/<batch_id>/pause")
def pause_batch(call: Call, batch_id: str) -> BatchObject:
    """Let a batch's calls in flight finish, and start no more. Its deadline runs on."""
    return view_of(call.stack, call.caller, steering.pause_batch(call.stack, call.caller, batch_id))


@routes.add("POST", "/batches/<batch_id>/resume")
def resume_batch(call: Call, batch_id: str) -> BatchObject:
    """Undo a pause. An owner cannot undo an operator's."""
    return view_of(call.stack, call.caller, steering.resume_batch(call.stack, call.caller, batch_id))


@routes.add("POST", "/batches/<batch_id>/cancel")
def cancel_batch(call: Call, batch_id: str) -> BatchObject:
    """Stop a batch, and keep the results that it has. Safe to repeat."""
    return view_of(call.stack, call.caller, steering.cancel_batch(call.stack, call.caller, batch_id))


@routes.add("DELETE", "/batches/<batch_id>")
def delete_batch(call: Call, batch_id: str) -> BatchDeleted:
    """Erase an ended batch, with its shards, rows and result files."""
    return steering.delete_batch(call.stack, call.caller, batch_id)


@routes.add("POST", "/batches/<batch_id>/retry", idempotent=True)
def retry_batch(call: Call, batch_id: str, body: NewRetry) -> BatchObject:
    """Start a new batch of the lines in an ended batch's error file, perhaps with changes."""
    stack, parent = call.stack, call.find(Batch, batch_id)
    retry = Retry(body.completion_window, bool(body.truncated), body.overrides or {}, tuple(body.warnings()))
    parameters = {"retry_of": parent.id, **body.parameters()}
    batch = open_once(call, body.idempotency_key, parameters, lambda new_id: new_retry(stack, new_id, parent, retry))
    return describe(stack, batch)


@routes.add("GET", "/batches/<batch_id>/results", reply=ResultList)
def list_results(call: Call, batch_id: str, query: ResultQuery) -> Response[Any]:
    """Read the results so far, in input order."""
    batch, after = call.find(Batch, batch_id), place_of(batch_id, query.after)
    if query.after and after is None:
        raise Refusal.invalid("after", f"{quoted(query.after)} is not a result of this batch. Give a page's last_id.")
    page = results_page(call.stack, batch, after, query.limit)
    # The stored lines are spliced in as they are: parsing them would round their numbers.
    data = b",".join(line.rstrip(b"\n") for line in page.lines)
    last_id, has_more = json.dumps(page.last_id).encode(), json.dumps(page.has_more).encode()
    content = b'{"object":"list","data":[%b],"last_id":%b,"has_more":%b}' % (data, last_id, has_more)
    if reply := inline(call, content, JSON):
        return reply
    fix = "Ask for fewer lines."
    if len(page.lines) == 1:
        fix = f"Read this line from the batch's files once it has ended, and go on here with after={page.last_id}."
    raise Refusal(422, "result_too_large", f"{len(data):,} bytes of results do not fit a Lambda reply. {fix}")

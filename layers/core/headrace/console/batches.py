"""The list of batches, and one batch with its requests and errors."""

from urllib.parse import quote

from aws_lambda_powertools.event_handler import Response

from headrace.api.errors import Refusal
from headrace.console.api import Json
from headrace.console.charts import Scale, rates
from headrace.console.lines import line_of
from headrace.console.visit import Reply, Visit

PAGE = 20
STATUSES = ("unfinished", "completed", "failed", "expired", "cancelled")
_STEPS = ("created", "in_progress", "cancelling", "finalizing", "completed", "failed", "expired", "cancelled")
_FILES = {"output": "output_file_id", "errors": "error_file_id"}


def list_batches(visit: Visit) -> Reply:
    filters = {name: visit.query.get(name, "").strip() for name in ("status", "model", "owner")}
    page = visit.api.get("/batches", limit=PAGE, after=visit.query.get("after"), **filters)
    models = [model["id"] for model in visit.api.get("/models")["data"]]
    return visit.page("batches", page=page, filters=filters, statuses=STATUSES, models=models)


def show_batch(visit: Visit, batch_id: str) -> Reply:
    summary = _summary(visit, batch_id)
    filters = {"only": visit.query.get("only", ""), "custom_id": visit.query.get("custom_id", "")}
    page = _content(visit, summary["batch"], "requests", limit=PAGE, after=visit.query.get("after"), **filters)
    lines = [line_of(item) for item in page["data"]] if page else []
    return visit.page("batch_requests", content=page, lines=lines, filters=filters, **summary)


def show_errors(visit: Visit, batch_id: str) -> Reply:
    summary = _summary(visit, batch_id)
    return visit.page("batch_errors", content=_content(visit, summary["batch"], "errors"), **summary)


def show_line(visit: Visit, batch_id: str) -> Reply:
    """One request and its result, whole and as the API gives them."""
    reply = visit.api.send("GET", f"/batches/{batch_id}/requests", query={"limit": 1, "id": visit.query.get("id")})
    return Response(200, "application/json", reply["body"])


def download(visit: Visit, batch_id: str, which: str) -> Reply:
    if not (file_id := visit.api.get(f"/batches/{batch_id}").get(_FILES.get(which, ""))):
        raise Refusal(404, "not_found", "The batch has no such file. Its files are written when it ends.")
    reply = visit.api.send("GET", f"/files/{file_id}/content")
    if reply["statusCode"] == 302:
        return Response(302, body="", headers={"Location": reply["multiValueHeaders"]["Location"][0]})
    return attachment(f"{batch_id}_{which}.jsonl", "application/jsonl", reply["body"])


def attachment(filename: str, media_type: str, text: str) -> Reply:
    return Response(200, media_type, text, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename)}"})


def _summary(visit: Visit, batch_id: str) -> Json:
    batch = visit.api.get(f"/batches/{batch_id}")
    samples = [(each["time"], each["answered"]) for each in visit.api.get(f"/batches/{batch_id}/history")["data"]]
    speeds = rates(samples)
    return {
        "batch": batch,
        "timeline": [(step, batch[f"{step}_at"]) for step in _STEPS if batch[f"{step}_at"]],
        "samples": samples,
        "rates": speeds,
        "scale": Scale.up_to(max(speeds, default=0)),
    }


def _content(visit: Visit, batch: Json, what: str, **query: object) -> Json | None:
    """None where there is nothing that this key can read. The rest of the page still stands."""
    if batch["in_progress_at"] is None or visit.me["operator"]:
        return None
    try:
        content: Json = visit.api.get(f"/batches/{batch['id']}/{what}", **query)
    except Refusal as refusal:
        if refusal.code != "results_gone":
            raise
        return None
    return content

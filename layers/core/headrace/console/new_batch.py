"""The page that starts a batch. Its script sends the file straight to S3, and calls the API through here."""

from typing import get_args

from aws_lambda_powertools.event_handler import Response

from headrace.api.errors import Refusal
from headrace.api.files import file_location
from headrace.console import guards
from headrace.console.visit import Reply, Visit
from headrace.domain.ids import is_id
from headrace.domain.models import Endpoint

_STEPS = {
    "begin": ("POST", "/uploads"),
    "renew": ("GET", "/uploads/{}"),
    "complete": ("POST", "/uploads/{}/complete"),
    "cancel": ("POST", "/uploads/{}/cancel"),
    "create": ("POST", "/batches"),
}


def show_form(visit: Visit) -> Reply:
    stack, models = visit.stack, visit.api.get("/models")["data"]
    reply = visit.page("new_batch", models=models, endpoints=get_args(Endpoint), most=stack.settings.max_input_bytes)
    files_in_s3 = stack.objects.part_url(file_location(stack, "FILE"), "any", 1).partition("FILE")[0]
    reply.headers["Content-Security-Policy"] = f"{guards.POLICY} {files_in_s3}"
    return reply


def take_step(visit: Visit, step: str) -> Reply:
    upload_id = visit.query.get("upload", "")
    if step not in _STEPS or (upload_id and not is_id("upload_", upload_id)):
        raise Refusal(404, "unknown_url", "An upload has no such step.")
    method, path = _STEPS[step]
    return Response(200, "application/json", visit.api.send(method, path.format(upload_id), body=visit.text)["body"])

"""A route's multipart form, with its file in memory."""

from dataclasses import dataclass, field
from io import BytesIO
from typing import Annotated, Any

from pydantic import InstanceOf, WithJsonSchema

from headrace.api.errors import Refusal
from headrace.inputs import forms

LARGEST_ATTACHMENT = 4 << 20  # Lambda takes 6 MiB, after base64
LONGEST_FILENAME = 1024


@dataclass(frozen=True)
class Sent:
    filename: str
    content: bytes = field(repr=False)


Attachment = Annotated[InstanceOf[Sent], WithJsonSchema({"type": "string", "format": "binary"})]


def read_form(content_type: str, body: bytes, attachment: str) -> dict[str, Any]:
    """The fields by name. The one named `attachment` is kept as bytes."""
    try:
        form = forms.read_form(content_type, [body], attachment, file := BytesIO())
    except forms.BadForm as fault:
        raise Refusal(400, "invalid_form", str(fault)) from None
    if form.filename is None:
        return form.fields
    if file.tell() > LARGEST_ATTACHMENT:
        message = (
            f"A request can carry at most 4 MiB, and this one has {file.tell():,} bytes. Send a larger file with "
            "headrace run, through headrace proxy, in parts of up to 4 MiB with /v1/uploads, or with aws s3 cp to "
            "the input bucket."
        )
        raise Refusal(413, "request_too_large", message, attachment)
    return form.fields | {attachment: Sent(form.filename[:LONGEST_FILENAME], file.getvalue())}

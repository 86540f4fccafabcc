from io import BytesIO

import httpx
import pytest

from headrace.inputs.forms import BadForm, read_form

CONTENT = b"a\r\n--b\r\n\xff"


def read(data=None, files=None, *, piece=1 << 20, cut=0):
    request = httpx.Request("POST", "http://api.test", data=data, files=files or {"file": ("ü.jsonl", CONTENT)})
    body, file = request.read()[: -cut or None], BytesIO()
    pieces = (body[n : n + piece] for n in range(0, len(body), piece))
    return read_form(request.headers["Content-Type"], pieces, "file", file), file.getvalue()


@pytest.mark.parametrize("piece", [1, 7, 4096])
def test_a_form_is_read_in_pieces_of_any_size(piece):
    form, content = read({"purpose": "batch"}, piece=piece)
    assert (form.filename, form.fields, content) == ("ü.jsonl", {"purpose": "batch"}, CONTENT)


@pytest.mark.parametrize("spelling", ["expires_after[{}]", "expires_after.{}"])
def test_both_spellings_of_a_nested_field_are_read(spelling):
    form, _ = read({spelling.format("anchor"): "created_at", spelling.format("seconds"): "3600"})
    assert form.fields == {"expires_after": {"anchor": "created_at", "seconds": "3600"}}


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"cut": 20}, "well-formed"),
        ({"files": [("file", b"a"), ("file", b"b")]}, "two files"),
        ({"files": {"files": b"a" * 100_000}}, 'belongs in the one named "file"'),
        ({"data": {str(n): "a" for n in range(40)}}, "over 32 fields"),
    ],
)
def test_a_form_that_would_lose_something_is_refused(form, words):
    with pytest.raises(BadForm, match=words):
        read(**form)

import json
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from headrace.api.resolver import openapi_json
from headrace.batches.batch import Batch
from headrace.batches.notify import announce
from tests.api.batches import create, expire, start, upload

PUBLISHED = Path(__file__).parents[2] / "docs" / "openapi.json"
DOCUMENT = openapi_json()
OPERATIONS = [(path, method) for path, item in json.loads(DOCUMENT)["paths"].items() for method in item]
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_the_published_document_is_current(http):
    assert http.get("/openapi.json").text == PUBLISHED.read_text(), "Run: python scripts/write_openapi.py"


def test_the_document_is_valid_openapi():
    schemathesis.openapi.from_dict(json.loads(DOCUMENT)).validate()


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_generated_requests_get_replies_that_the_document_allows(stack, gateway, client, path, method):
    file_id = upload(client)
    start(stack, batch_id := create(client, file_id), {0: b"{}"})
    expire(stack, batch_id)
    announce(stack, stack.state.need(Batch.at(batch_id)))  # or each delete would wait for that
    upload_id = client.uploads.create(bytes=0, filename="a", mime_type="a/b", purpose="batch").id
    real = {"file_id": file_id, "input_file_id": file_id, "batch_id": batch_id, "upload_id": upload_id, "model": "chat"}
    real["completion_window"] = "24h"
    schema = schemathesis.openapi.from_dict(json.loads(DOCUMENT))
    schema.app = gateway.wsgi
    operation = schema[path][method]

    @seed(0)
    @settings(max_examples=25, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
    def probe(case, with_real_ids):
        # A made-up id gets no further than its 404.
        for fields in (case.path_parameters, case.body) if with_real_ids else ():
            if isinstance(fields, dict):
                fields.update({name: real[name] for name in fields.keys() & real.keys()})
        reply = case.call(headers={"Authorization": f"Bearer {client.api_key}"})
        case.validate_response(reply, checks=CHECKS)

    probe()

"""From rows to requests, and from answers to columns."""

import base64
import csv
import json
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest

from headrace_client import UsageError
from headrace_client.tables import cells
from tests.support.instant_api import echo, said

ONE = [{"text": "a"}]


def texts(*given):
    return [{"text": text} for text in given]


def codes(rows):
    return [row["error"] and row["error"].partition(":")[0] for row in rows]


@pytest.mark.parametrize(
    ("prompt", "rendered"),
    [
        ('{{ TEXT }}|{{ row["ticket text"] }}|{{ row.range }}|{{ range }}', "{{ 7 * 7 }}|é|3|3"),
        ("[{{ none_ | upper }}{{ nan }}] {{ tags }} {{ on }}", '[] ["x",null] 2024-05-01'),
        ("{% for name, cell in row.items() if cell == 3 %}{{ name }}{% endfor %}", "range"),
    ],
)
def test_a_prompt_reaches_any_column_and_a_cell_is_only_a_value(ask, prompt, rendered):
    row = {"text ": "{{ 7 * 7 }}", "Ticket text": "é", "range": 3, "none_": None, "nan": float("nan")}
    assert ask([row | {"tags": ["x", None], "on": date(2024, 5, 1)}], prompt)[0]["answer"] == rendered


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "{{ txet }}"}, 'no column "txet". Did you mean "text"'),
        ({"prompt": "{text}"}, "uses no column"),
        ({"prompt": "{{ Ticket text }}"}, r'--prompt, line 1.*row\["Ticket text"\]'),
        ({"prompt": "{{ text + 1 }}"}, "--prompt cannot be filled in for row 1"),
        ({"prompt": "{{ text.__class__.__mro__ }}"}, "unsafe"),
        ({"schema": "Text"}, 'column "text" already.*--prefix'),
        ({"schema": "error"}, "Rename the property"),
        ({"schema": "urgency itn"}, '"itn" is not a type'),
        ({"schema": "missing.json"}, "cannot read missing.json"),
        ({"schema": {"type": "string"}}, "must describe an object"),
        ({"schema": {"properties": {"a": {"type": "int"}}}}, "not a valid JSON Schema"),
        ({"schema": {"properties": {"a": {"$ref": "other.json"}}}}, "stands alone"),
        ({"body": {"n": 2}}, "Use --answers"),
        ({"output": "out.txt"}, r"\.parquet"),
        ({"output": "out.npy"}, r"\.parquet"),
        ({"completion_window": "1y"}, "10s to 7d"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_sent(ask, api, options, message):
    with pytest.raises(UsageError, match=message):
        ask(ONE, **options)
    assert not list(api.folder.iterdir())


def test_a_wrong_model_or_keyword_is_named(client, ask):
    with pytest.raises(UsageError, match=r'"chta" is not registered.*"chat"'):
        client.map(ONE, model="chta", prompt="{{ text }}")
    with pytest.raises(TypeError, match="shema"):
        ask(ONE, shema="topic")


def test_each_kind_of_failure_has_its_code_and_null_columns(ask, api):
    replies = {"cut": said('{"n": 1', "length"), "none": said(None), "refused": 400}
    api.answer = lambda body: replies.get(body["messages"][0]["content"]) or echo(body)
    given = '{"n": 3.0}', '```json\n{"n": 4}\n```', '{"n": "x"}', f'{{"n": {2**70}}}', "words", *replies, " "
    rows = ask(texts(*given), schema="n int", prefix="m_")
    assert [row["m_n"] for row in rows] == [3, 4, *[None] * 7]
    assert codes({"error": row["m_error"]} for row in rows) == [
        *(None, None, "schema_mismatch", "schema_mismatch", "schema_mismatch"),
        *("truncated", "invalid_answer", "HTTP 400", "empty_input"),
    ]
    assert rows[2]["m_error"].endswith('{"n": "x"}')
    assert rows[5]["m_error"].endswith('{"n": 1')


def test_the_short_form_is_sent_as_a_json_schema(ask, api):
    ask(
        ONE, schema="topic billing|not sure, urgency int: 1 to 5, tags str[]", system="Be {{ text }}.", body={"seed": 1}
    )
    (body,) = api.bodies()
    assert (body["messages"][0], body["seed"]) == ({"role": "system", "content": "Be a."}, 1)
    assert body["response_format"]["json_schema"]["schema"]["properties"] == {
        "topic": {"type": "string", "enum": ["billing", "not sure"]},
        "urgency": {"type": "integer", "description": "1 to 5"},
        "tags": {"type": "array", "items": {"type": "string"}},
    }


class Place(pydantic.BaseModel):
    city: str
    inside: "Place | None" = None


class Ticket(pydantic.BaseModel):
    topic: Literal["billing", "other"]
    urgency: int | None = pydantic.Field(default=None, le=5)
    places: list[Place] = []
    either: int | str = 0


def test_a_pydantic_class_gives_typed_columns(ask):
    good = {"topic": "other", "places": [{"city": "Ulm", "inside": {"city": "Baden"}}], "either": 1}
    table = ask(pa.table({"text": [json.dumps(good), '{"topic": "other", "urgency": 9}']}), schema=Ticket)
    place = pa.struct([("city", pa.string()), ("inside", pa.string())])
    assert table.schema.types[1:-1] == [pa.string(), pa.int64(), pa.list_(place), pa.string()]
    assert table["places"][0].as_py() == [{"city": "Ulm", "inside": '{"city":"Baden","inside":null}'}]
    assert table["error"][1].as_py().startswith("schema_mismatch: urgency: ")


def test_a_pandas_frame_keeps_its_index_and_types_and_integers_stay_whole(ask):
    frame = pd.DataFrame({"text": [f'{{"n": {2**60 + 1}}}', None], 7: [1, "mixed"]}, index=[5, 5])
    before, out = frame.copy(), ask(frame, schema="n int")
    pd.testing.assert_frame_equal(out[["text", 7]], before)
    assert (out["n"].tolist(), list(frame.columns)) == ([2**60 + 1, pd.NA], ["text", 7])


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table, pa.record_batch, pd.DataFrame])
def test_a_frame_comes_back_as_the_same_kind_with_a_row_for_each_answer(ask, api, kind):
    frame = kind({"text": ["a", "b", "a"]})
    out = ask(frame, answers=2, body={"seed": 5})
    assert (type(out), type(ask(frame[:0]))) == (type(frame), type(frame))
    assert pa.table(out)["answer"].to_pylist() == pa.table(out)["text"].to_pylist() == list("aabbaa")
    assert [body["seed"] for body in api.bodies()] == [5, 6, 5, 6]
    assert len(ask(frame, sample=2).table) == 2


def test_an_empty_list_and_numpys_cells_are_taken(ask):
    assert ask([]) == []
    assert ask(pd.DataFrame({"text": [np.arange(2000)]}))["answer"][0] == json.dumps([*range(2000)]).replace(" ", "")


def test_only_images_are_attached(ask, api):
    api.answer = lambda _: said("A cat.")
    Path("in").mkdir()
    Path("in/cat.png").write_bytes(png := b"\x89PNG\r\n\x1a\n")
    Path("in/t.csv").write_text("photo\ncat.png\nhttps://example.com/a.png\nt.csv\nlost.png\n")
    assert codes(ask("in/t.csv", "What is it?", image="Photo").to_pylist()) == [None, None, *["invalid_image"] * 2]
    urls = [body["messages"][0]["content"][1]["image_url"]["url"] for body in api.bodies()]
    assert urls == [f"data:image/png;base64,{base64.b64encode(png).decode()}", "https://example.com/a.png"]


def test_text_stays_text_in_a_spreadsheet(ask):
    def first_column(**options):
        ask(rows, '{{ row["=name"] }}', output="o.csv", **options)
        with Path("o.csv").open(encoding="utf-8-sig", newline="") as file:
            return [row[0] for row in csv.reader(file)]

    given = ["=1+1", "@a", "-1+A1", "-1.5", "#N/A", "\x1b[0m", -2]
    rows = [{"=name": cell} for cell in given]
    assert first_column() == ["'=name", "'=1+1", "'@a", "'-1+A1", "-1.5", "#N/A", "\x1b[0m", "-2"]
    assert first_column(escape=False) == ["=name", *map(str, given)]
    ask(rows, '{{ row["=name"] }}', output="o.xlsx")
    assert [cell.data_type for cell in openpyxl.load_workbook("o.xlsx").active["A"]] == [*"sssssss", "n"]
    assert ask("o.xlsx", '{{ row["=name"] }}', prefix="_")["=name"].to_pylist() == list(map(str, given))


def test_a_sheet_loses_nothing_in_silence(ask, api):
    with pytest.raises(UsageError, match='row 2, column "text" is over the 32,767 characters'):
        ask(texts("a", "x" * 40_000), output="o.xlsx")
    assert not api.batches
    ask([{"text": 2**60, "at": datetime(2024, 5, 1, tzinfo=UTC)}], output="o.xlsx")
    assert list(openpyxl.load_workbook("o.xlsx").active.values)[1][:2] == (str(2**60), "2024-05-01T00:00:00+00:00")


def test_the_output_appears_only_when_whole_and_never_replaces_the_input(ask, api):
    Path("in").mkdir()
    Path("in/t.csv").write_text("text\na\n")
    Path("link.csv").symlink_to("in/t.csv")
    for table, output in ("in/t.csv", "link.csv"), ("in", "in/out.csv"):
        with pytest.raises(UsageError, match="Give another -o"):
            ask(table, output=output)
    api.answer = lambda _: said("x" * 40_000)
    with pytest.raises(UsageError, match='column "answer"'):
        ask("in", output="out/o.xlsx")
    assert not list(Path("out").iterdir())


def test_embeddings_share_calls_and_a_bad_row_fails_alone_as_nan(client, api, monkeypatch):
    monkeypatch.setattr(cells, "CHUNK_ROWS", 2)
    api.answer = lambda body: 400 if "bad" in body["input"] else echo(body)
    given = ["", "bad", *("x" * n for n in range(1, 41))]
    Path("t.csv").write_text("\n".join(["text", *given]))
    summary = client.embed("t.csv", model="chat", column="Text", output="o.npy")
    np.testing.assert_array_equal(np.load("o.npy"), [[np.nan] * 2] * 2 + [[n, 0.5] for n in range(1, 41)])
    assert [len(body["input"]) for body in api.bodies()] == [32, 9, *[1] * 32]
    assert (summary.sent, [cause.code for cause in summary.causes]) == (41, ["empty_input", "HTTP 400"])


def test_vectors_may_come_in_base64_but_none_may_be_missing(client, api):
    vector = base64.b64encode(np.array([1.5, 2], "<f4").tobytes()).decode()
    api.answer = lambda _: {"data": [{"index": 0, "embedding": vector}]}
    rows = client.embed(texts("a", "b"), model="chat", column="text")
    assert ([row["embedding"] for row in rows], len(api.bodies())) == ([[1.5, 2]] * 2, 3)


def test_a_batchs_file_is_named_after_its_table(api, ask, tmp_path):
    uploads = []
    api.before = lambda request: request.url.path == "/v1/uploads" and uploads.append(json.loads(request.read()))
    (tmp_path / "tickets.csv").write_text("text\na\n")
    ask(tmp_path / "tickets.csv")
    ask([{"text": "b"}])
    assert [upload["filename"] for upload in uploads] == ["tickets.csv.jsonl", "table.jsonl"]

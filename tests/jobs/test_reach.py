"""A job is a stranger's: it reaches only its owner's places, and its templates nothing at all."""

import gc

import pyarrow as pa
import pytest

from headrace.owners.places import OwnerPlaces
from headrace.wire.errors import UsageError
from tests.support.instant_api import said
from tests.support.job_rig import OUT, RAW, texts
from tests.support.media import picture


@pytest.mark.parametrize(
    ("owner", "settings", "words"),
    [
        ("ada", {"input": "s3://lake/raw-private/"}, "may read"),
        ("ada", {"input": "s3://lake/raw/../private/"}, "may read"),
        ("ada", {"input": "s3://input_bucket/owners/bob/"}, "may read"),
        ("default", {"input": "s3://input_bucket/", "output": "s3://output_bucket/a/"}, "may read"),
        ("default", {"input": "s3://input_bucket/owners", "output": "s3://output_bucket/a/"}, "may read"),
        ("default", {"input": "s3://input_bucket/a/", "output": "s3://output_bucket/"}, "may write"),
        ("ada", {"output": RAW + "sorted/"}, "may write"),
        ("ada", {"output": "s3://data_bucket/answers/bob/"}, "may write"),
        ("ada", {"input": OUT, "output": OUT + "sorted/"}, "lies in the input"),
        ("ada", {"output": OUT + "sorted"}, "end it with a /"),
        ("ada", {"output": OUT + "*.csv"}, "without a"),
        ("ada", {"output": "/tmp/t.csv"}, "s3://"),
    ],
)
def test_an_address_is_refused_at_once(rig, owner, settings, words):
    with pytest.raises(UsageError, match=words):
        rig.open(owner=owner, **settings)


def test_an_object_that_is_named_like_a_place_is_not_in_it(rig):
    rig.store("s3://lake/raw", picture("PNG", "red"))
    assert "there is no file" in rig.ran({"prompt": "See."}, input="s3://lake/raw", files=True).error.message


@pytest.mark.parametrize("name", ["notes.txt", "part-00000.parquet", "_SUCCESS", "deeper/part-00000.parquet"])
def test_a_folder_that_holds_anything_else_is_refused_at_the_start_and_at_the_end(rig, name):
    rig.store(RAW + "t.parquet", texts("a"))
    job_id = rig.open()
    rig.store(OUT + name, "precious")
    with pytest.raises(UsageError, match="replaces nothing else"):
        rig.open(max_failed=1)
    assert (rig.drive(job_id).status, rig.under(OUT)) == ("failed", {name: b"precious"})


@pytest.mark.parametrize("name", ["", "t.csv"])
def test_neither_another_owners_output_nor_a_copy_of_ones_own_is_replaced(rig, name):
    rig.store(RAW + "t.parquet", texts("a"))
    rig.ran(output=f"{OUT}a/{name}")
    for key in rig.under(OUT + "a/"):
        source = {"Bucket": "lake", "Key": f"out/a/{key}"}
        rig.storage.copy_object("lake", f"out/b/{key}", source, rig.storage.head_object(**source)["Metadata"])
    for owner, folder in ("bob", "a"), ("ada", "b"):
        with pytest.raises(UsageError, match="replaces nothing else"):
            rig.open(owner=owner, output=f"{OUT}{folder}/{name}")
    assert rig.ran(output=f"{OUT}a/{name}").status == "completed"


def test_a_place_that_is_closed_meanwhile_is_not_written(rig):
    rig.store(RAW + "t.parquet", texts("a"))
    rig.advance(job_id := rig.open())
    rig.stack.registry.change(OwnerPlaces.at("ada"), lambda places: places.write.clear())
    assert (rig.drive(job_id).status, rig.under(OUT)) == ("failed", {})


@pytest.mark.parametrize(("option", "code"), [("file", "invalid_file"), ("image", "invalid_image")])
def test_a_cell_names_no_file_of_the_functions_and_none_of_another_owners(rig, tmp_path, nowhere, option, code):
    (own := tmp_path / "a.png").write_bytes(content := picture("PNG", "red"))
    for address in RAW + "_files/a.png", "s3://lake/private/a.png":
        rig.store(address, content)
    cells = [
        RAW + "_files/a.png",
        f"{nowhere}/a.pdf",
        str(own),
        own.as_uri(),
        "s3://lake/private/a.png",
        RAW + "absent",
    ]
    rig.store(RAW + "t.parquet", pa.table({"doc": cells}))
    rig.model = lambda body: said(body["messages"][0]["content"][1]["image_url"]["url"][:14])
    rig.ran({"prompt": "See.", option: "doc"})
    rows = rig.table().to_pylist()
    assert [row["answer"] or row["error"].partition(":")[0] for row in rows] == [
        "data:image/png",
        nowhere[:14],
        *[code] * 4,
    ]


def test_neither_a_prompt_nor_a_schema_names_a_file(rig, tmp_path):
    for step in {"prompt": "@prompt.txt"}, {"system": "@prompt.txt"}, {"schema": "schema.json"}:
        with pytest.raises(UsageError, match="step 1: the stack reads no"):
            rig.open(step)
    (schema := tmp_path / "schema").write_text('{"properties": {"a": {}}}')
    rig.store(RAW + "t.parquet", texts("a"))
    assert "neither a file nor NAME TYPE" in rig.ran({"schema": str(schema)}).error.message


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (
            {"prompt": "{% for a in text %}{% for b in text %}{% for c in text %}{% endfor %}{% endfor %}{% endfor %}"},
            "have run for over",
        ),
        ({"where": "(text|length) ** (9 ** 9)"}, "have run for over"),
        ({"prompt": "{{ text * 10 ** 13 }}"}, "too much memory"),
        ({"prompt": "{{ text.__class__.__mro__ }}"}, "cannot be filled in"),
        ({"prompt": "{% include 'prompt.txt' %}{{ text }}"}, "cannot be filled in"),
    ],
)
def test_a_template_is_stopped_with_its_row(rig, monkeypatch, request, step, words):
    gc.disable()  # other tests' garbage would be charged to the template, and its finalizers would get the error
    request.addfinalizer(gc.enable)
    monkeypatch.setattr("headrace_jobs.bounds.TEMPLATE_SECONDS", 0.2)
    rig.store(RAW + "t.parquet", texts("a" * 10_001))
    job = rig.ran(step)
    assert (job.error.code, job.batches) == ("invalid_job", [])
    assert words in job.error.message
    assert "row 1" in job.error.message


def test_the_prompts_of_a_portion_are_bounded(rig, monkeypatch):
    monkeypatch.setattr("headrace_jobs.asking.MOST_REQUEST_BYTES", 10_000)
    rig.store(RAW + "t.parquet", texts("a"))
    assert "Shorten them" in rig.ran({"prompt": "{{ text * 20000 }}"}).error.message

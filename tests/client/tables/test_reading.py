"""Files as people save them give the rows of a clean one, or a message with the place, the cause and the fix."""

import gzip
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace_client import UsageError
from headrace_client.tables import reading, workbooks

CLEAN = 'id,text\n007,"Café, ""Nord""\nlate"\n008,NA\n'
ROWS = [["007", 'Café, "Nord"\nlate'], ["008", "NA"]]
SEMICOLONS = 'id;text\n007;"Café, ""Nord""\nlate"\n008;NA\n'

SAVED = {
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "a BOM": "\ufeff" + CLEAN,
    "Excel's sep line": "sep=;\r\n" + SEMICOLONS,
    "a title": "Tickets, May\n\n" + SEMICOLONS,
    "a title that is the column's name": "Text\n" + CLEAN,
    "empty rows": CLEAN.replace("008", "\n , \n008") + ",\n\n",
    "another case": CLEAN.replace("text", " TEXT "),
    "a space after each comma": 'id, text\n007, "Café, ""Nord""\nlate"\n008, NA',
    "an empty last column": 'id,text,\r007,"Café, ""Nord""\nlate",\r008,NA,\r',
}


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def cells(table):
    return [list(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_gives_the_clean_ones_rows(ask, form):
    assert cells(ask(save("t.CSV", SAVED[form]))) == [[*row, row[1], None] for row in ROWS]


def test_another_encoding_is_named_and_gzip_is_read(ask):
    with pytest.raises(UsageError, match=r"t\.csv line 2 is not utf-8 text.*--encoding"):
        ask(save("t.csv", CLEAN.encode("cp1252")))
    assert ask("t.csv", encoding="cp1252") == ask(save("t.csv.gz", gzip.compress(CLEAN.encode())))


def test_empty_rows_are_counted_but_in_a_single_column_they_are_rows(ask):
    assert ask(save("t.csv", SAVED["empty rows"]), output="out.csv").skipped == 4
    table = ask(save("t.csv", "text\nHello, you; there\n\nlast\n\n"))
    assert table["answer"].to_pylist() == ["Hello, you; there", None, "last"]
    assert table["error"][1].as_py().startswith("empty_input: ")


def test_a_column_without_a_name_is_kept_if_it_has_values(ask):
    assert ask(save("t.csv", ",text,\n0,a,\n")).column_names == ["column_1", "text", "answer", "error"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'id,text\n1,"a\nb"\n2,Hello, you\n', "t.csv line 4 has 3 cells, but the header 2.*in quotes"),
        ("t.csv", "id,text,note\n1,Hello, you,\n", "line 2 has 4 cells"),
        ("t.csv", "Title\nid,text\n1\n", "line 3 has 1 cell,"),
        ("t.csv", 'id,text\n1,"open\n2,b\n', "line 2: a cell begins with a quote"),
        ("t.csv", "text,id,text\n", '2 columns are named "text"'),
        ("t.csv", "Text,text\na,b\n", r'could be either.*row\["Text"\]'),
        ("t.csv", "id,Ticket text\n1,a\n", r'Did you mean "Ticket text", in a prompt row\["Ticket text"\]'),
        ("t.csv", "May\nid;txet\n1;a\n", 'no column "text". Did you mean "txet".*are "id", "txet"'),
        ("t.csv", "", "t.csv is empty"),
        ("t.csv", CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-9], "not whole gzip"),
        ("t.jsonl", '{"text": "a"}\n\n{"text": "b",}\n', "t.jsonl line 3: it is not JSON"),
        ("t.jsonl", '{"text": "a", "id": 1, "text": "b"}', 'line 1: the key "text" is given twice'),
        ("t.jsonl", '{"text": "\\ud83d"}', "line 1: .*surrogate"),
        ("t.json", '[\n{"text": "a"}]', "jq -c"),
        ("t.jsonl", "\n", "t.jsonl is empty"),
        ("t.parquet", CLEAN, "cannot be read as Parquet"),
        ("t.xlsx", CLEAN, "cannot be read as a workbook"),
        ("t.xls", CLEAN, "Save it as .csv"),
    ],
)
def test_what_cannot_be_read_safely_is_refused_before_anything_is_sent(ask, api, name, content, message):
    with pytest.raises(UsageError, match=message):
        ask(save(name, content))
    assert not api.batches


def test_limits_are_named(ask, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNZIPPED", 1000)
    with pytest.raises(UsageError, match="when unzipped"):
        ask(workbook(Data=[["text"]]))
    with pytest.raises(UsageError, match="line 2: a cell is over 8,388,608 characters"):
        ask(save("t.csv", "id,text\n1," + "x" * (reading.MAX_CELL + 1)))
    with pytest.raises(UsageError, match="line 1 is over"):
        ask(save("t.jsonl", "x" * (reading.MAX_LINE + 1)))


def test_a_workbooks_cells_keep_their_types(ask):
    rows = [["007", "a_x000D_\nb", datetime(2024, 5, 1)], [8, 12, None]]
    ask(
        workbook(Notes=[["Read me"]], Data=[[], [None, "id", "Text", "on"], *([None, *row] for row in rows)]),
        output="o.xlsx",
    )
    assert list(openpyxl.load_workbook("o.xlsx").active.values) == [
        ("id", "Text", "on", "answer", "error"),
        (*rows[0], rows[0][1], None),
        (*rows[1], "12", None),
    ]
    assert cells(ask("t.xlsx")) == [["007", "a\r\nb", rows[0][2], "a\r\nb", None], ["8", "12", None, "12", None]]


def test_a_workbooks_date_reads_as_it_does_in_csv(ask):
    ask(workbook(Data=[["text"], [date(2024, 5, 1)], [datetime(2024, 5, 2)]]), output="o.csv")
    rows = Path("o.csv").read_text("utf-8-sig").splitlines()[1:]
    assert rows == ["2024-05-01,2024-05-01,", "2024-05-02T00:00:00,2024-05-02T00:00:00,"]
    assert ask(workbook(Data=[["text"], [date(2024, 5, 1)]]))["text"].type == pa.date32()


@pytest.mark.parametrize("dates", [1, 2000])
def test_dates_in_a_column_that_has_times_become_their_midnights(ask, dates):
    table = ask(workbook(Data=[["text"], *[[date(2024, 5, 1)]] * dates, [datetime(2024, 5, 2, 9, 30)]]))
    assert table["text"].to_pylist() == [datetime(2024, 5, 1)] * dates + [datetime(2024, 5, 2, 9, 30)]


def test_several_sheets_with_the_columns_need_a_choice(ask):
    book = workbook(May=[["text"], ["a"]], June=[["text"], ["b"]])
    with pytest.raises(UsageError, match=r'"May", "June".*--sheet'):
        ask(book)
    with pytest.raises(UsageError, match='no sheet "July"'):
        ask(book, sheet="July")
    assert cells(ask(book, sheet="june")) == [["b", "b", None]]


def test_json_rows_come_back_as_they_were(ask):
    rows = ['{"text":"a","n":1,"o":{"x":[1]}', f'{{"text":"b","n":{2**70},"o":"plain"']
    ask(save("t.jsonl", "".join(f"{row}}}\n" for row in rows)), output="o.jsonl")
    answered = [f'{row},"answer":"{text}","error":null}}' for row, text in zip(rows, "ab", strict=True)]
    assert Path("o.jsonl").read_text().splitlines() == answered


def test_a_large_integer_is_never_made_a_float(ask):
    lines = '{"text":"a","n":9007199254740993,"m":1}\n' * 2000 + '{"text":"b","n":0.5,"m":0.5}\n'
    table = ask(save("t.jsonl", lines))
    assert (table["n"][0].as_py(), table["m"].type) == ("9007199254740993", pa.float64())


def test_parquet_keeps_its_types(ask):
    fields = [pa.field("id", pa.int64(), nullable=False), ("text", pa.dictionary(pa.int32(), pa.string()))]
    schema = pa.schema([*fields, ("n", pa.uint64()), ("at", pa.timestamp("ns", "UTC")), ("tags", pa.list_(pa.int8()))])
    table = pa.table([[1, 2], ["a", None], [2**63 + 1, None], [1, None], [[1], None]], schema=schema)
    pq.write_table(table, "t.parquet")
    ask("t.parquet", output="o.parquet")
    assert pq.read_table("o.parquet").select(schema.names).equals(table)


def test_a_folders_parts_are_one_table_with_the_columns_in_their_folders_names(ask):
    save("t/month=06/a.csv", "TEXT,id\nb,2\n")
    save("t/month=05/a.csv", "id,text\n1,a\n")
    for left_out in "_SUCCESS", ".a.crc", "_temporary/a.csv":
        save(f"t/{left_out}", "x")
    save("t/empty.csv", "")
    assert cells(ask("t")) == [["1", "a", "05", "a", None], ["2", "b", "06", "b", None]]
    save("t/z.csv", "text\nc\n")
    with pytest.raises(UsageError, match=r'z\.csv has the columns "text", but month=05/a\.csv has'):
        ask("t")

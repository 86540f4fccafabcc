import pytest

from headrace.console import formats
from headrace.console.charts import Scale, rates


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formats.number(1_234_567), "1,234,567"),
        (formats.number(99.97), "100"),
        (formats.number(0.25), "0.25"),
        (formats.compact(999_900), "1M"),
        (formats.compact(12_345), "12.3k"),
        (formats.dollars(0.00001), "< $0.0001"),
        (formats.dollars(1234.5), "$1,234.50"),
        (formats.percent(9_999, 10_000), "99%"),
        (formats.duration(3_725), "1 h 2 min"),
        (formats.duration(86_430), "1 d"),
        (formats.ago(7_300), "2 h ago"),
    ],
)
def test_figures_read_as_people_write_them(text, expected):
    assert text.replace("\N{NO-BREAK SPACE}", " ") == expected


@pytest.mark.parametrize(("highest", "top"), [(0, 1), (0.03, 0.03), (7, 8), (400, 400), (401, 600), (3.2e9, 4e9)])
def test_an_axis_ends_at_a_round_number(highest, top):
    assert Scale.up_to(highest).ticks[-1] == pytest.approx(top)


def test_rates_come_from_counts_taken_at_uneven_times():
    assert rates([(0, 0), (2, 20), (10, 100), (30, 100)]) == [10, 0, 0]
    assert rates([(5, 0)]) == rates([(5, 0), (5, 8)]) == []

import pytest

from headrace.domain.answers import Answer
from headrace.domain.servers import Endings, Search
from headrace.worker.policy.auto import Auto


def calls(lengths, crowd, seconds_a_token, wait=0.0):
    each = (Endings.of(Answer(200, b"", output_tokens=n), wait + n * seconds_a_token, crowd) for n in lengths)
    return sum(each, Endings())


@pytest.mark.parametrize(
    ("after", "limit"),
    [(calls([30, 90] * 30, 256, 0.014), 512), (calls([30, 90] * 30, 256, 0.005, wait=0.54), 181)],
    ids=["longer answers", "a queue"],
)
def test_the_ramp_ends_where_calls_take_twice_as_long_only_if_they_wait(after, limit):
    search = Search(limit=256, step=2, base=128, at_base=calls([20, 60] * 15, 128, 0.01))
    Auto(search).answered(after, round_trip=1, timeout=600, now=10)
    assert round(search.limit) == limit

from types import SimpleNamespace

import pytest

from headrace.domain.servers import Endings


def endings(lengths, wait):
    answers = (SimpleNamespace(input_tokens=0, output_tokens=tokens) for tokens in lengths)
    return sum((Endings.of(answer, wait + answer.output_tokens / 100, 8) for answer in answers), Endings())


@pytest.mark.parametrize(
    ("lengths", "wait", "queue"),
    [
        ([50, 100, 150], 0, "short"),
        ([50, 100, 150], 0.7, None),
        ([50, 100, 150], 3, "long"),
        ([100, 100, 100], 3, None),
        ([], 0, None),
    ],
)
def test_a_queue_shows_in_times_that_vary_less_than_the_answers_lengths(lengths, wait, queue):
    assert endings(lengths, wait).queue == queue


def test_what_was_added_can_be_taken_off_again():
    first, second = endings([100, 200], 1), endings([400], 2)
    assert first + second - first == second

from headrace.domain.lanes import Learned
from headrace.worker.policy.limits import Window


def settled(size):
    return Window(Learned(size, "refusals", round_trip=1.0), 0)


def refuse(window, in_flights, now):
    for n, in_flight in enumerate(in_flights):
        window.refused(f"line {now} {n}", in_flight, None, now)


def test_it_starts_at_eight_and_doubles_to_the_cap_while_nothing_is_refused():
    window, limits = Window(Learned(), 0), []
    for now in range(6):
        window.filled(100, now)
        limits.append(window.limit(now))
    assert limits == [8, 16, 32, 64, 100, 100]


def test_an_overshoot_falls_back_to_what_was_accepted():
    window = Window(Learned(32), 0)
    refuse(window, range(31, 23, -1), 1)
    assert (window.limit(10), window.learned.limited_by) == (24, "refusals")


def test_one_line_that_is_always_refused_does_not_stop_the_doubling():
    window = Window(Learned(), 0)
    for now in range(1, 9):
        window.refused("the same line", 7, None, now)
        window.filled(64, now + 0.5)
    assert window.limit(10) == 64


def test_it_is_cut_by_a_tenth_at_most_once_per_round_trip():
    window = settled(100)
    for now in (0, 0.3, 0.9):
        refuse(window, [99] * 10, now)
    assert window.limit(5) == 90
    refuse(window, [89], 5)
    assert window.limit(10) == 81


def test_after_a_refusal_only_accepted_calls_are_replaced_until_retry_after_has_passed():
    window = settled(100)
    window.refused("line", 40, 30, 0)
    assert (window.limit(29), window.widens_at(), window.limit(30)) == (40, 30, 100)


def test_a_timeout_cuts_it_to_what_the_server_can_answer_in_time():
    busy, swamped = settled(200), settled(200)
    busy.answered(5000, 1.0, timeout=60, now=0)
    swamped.answered(30, 50.0, timeout=60, now=0)
    for window in (busy, swamped):
        window.timed_out(60, now=0)
    assert (busy.limit(0), swamped.limit(0)) == (180, 30)

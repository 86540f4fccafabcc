from headrace.domain.servers import Pushback
from headrace.worker.policy.window import Window


def settled(size):
    return Window(Pushback(size, "refusals", round_trip=1.0), 0)


def refuse(window, in_flights, now):
    for in_flight in in_flights:
        window.refused(in_flight, now)


def test_it_starts_at_eight_and_doubles_to_the_cap_while_nothing_is_refused():
    window, limits = Window(Pushback(), 0), []
    for now in range(6):
        window.filled(100, now)
        limits.append(window.limit(now))
    assert limits == [8, 16, 32, 64, 100, 100]


def test_an_overshoot_falls_back_to_what_was_accepted():
    window = Window(Pushback(32), 0)
    refuse(window, range(31, 23, -1), 1)
    assert (window.limit(10), window.learned.limited_by) == (24, "refusals")


def test_a_stray_refusal_does_not_stop_the_doubling():
    window = Window(Pushback(), 0)
    for now in range(1, 9):
        window.refused(7, now)
        window.answered(100, 1.0, timeout=60, now=now)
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
    window.refused(40, 0, retry_after=30)
    assert (window.limit(29), window.widens_at(), window.limit(30)) == (40, 30, 90)


def test_a_timeout_cuts_it_to_what_the_server_can_answer_in_time():
    busy, swamped = settled(200), settled(200)
    busy.answered(5000, 1.0, timeout=60, now=0)
    swamped.answered(30, 50.0, timeout=60, now=0)
    for window in (busy, swamped):
        window.timed_out(60, now=0)
    assert (busy.limit(0), swamped.limit(0)) == (180, 30)

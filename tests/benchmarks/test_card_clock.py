"""The simulated card's time is shared, so two engines cannot both have all of it."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.card.clock import Clock


def test_racing_engines_never_get_the_same_turn(tmp_path):
    def engine(_):
        clock = Clock(tmp_path / "card")
        return [clock.reserve(1.0, earliest=0.0) for _ in range(200)]

    with ThreadPoolExecutor(3) as engines:
        ends = [end for turns in engines.map(engine, range(3)) for end in turns]
    assert sorted(ends) == list(range(1, 601))


def test_idle_time_is_lost_and_devices_are_apart(tmp_path):
    first, second = (Clock(tmp_path / "card", device) for device in (0, 1))
    assert second.reserve(5.0, earliest=0.0) == 5.0
    assert first.reserve(1.0, earliest=0.0) == 1.0
    assert first.reserve(1.0, earliest=10.0) == 11.0
    assert second.reserve(1.0, earliest=0.0) == 6.0

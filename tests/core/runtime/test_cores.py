import threading
import time
import weakref

import pytest

from metabelief.core.runtime import cores


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(cores, "cores", lambda: 3)


def test_items_run_side_by_side_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)
    assert cores.spread(lambda item: (together.wait(), item)[1], range(6)) == list(range(6))


def test_calls_nest():
    assert cores.spread(lambda n: sum(cores.spread(abs, range(n))), range(8)) == [0, 0, 1, 3, 6, 10, 15, 21]


def test_an_error_reaches_the_caller_and_stops_the_rest():
    begun = []

    def work(item):
        begun.append(item)
        if item == 0:
            raise ValueError("no")
        time.sleep(0.01)

    with pytest.raises(ValueError, match="no"):
        cores.spread(work, range(1000))
    time.sleep(0.5)
    assert len(begun) < 50


def test_a_call_that_found_the_helpers_busy_holds_on_to_nothing():
    together = threading.Barrier(3, timeout=30)

    def outer(_):
        together.wait()
        items = [{1}, {2}]
        watched = [weakref.ref(each) for each in (*items, *cores.spread(set, items))]
        del items
        freed = all(ref() is None for ref in watched)
        together.wait()
        return freed

    assert all(cores.spread(outer, range(3)))

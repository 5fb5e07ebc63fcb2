"""Tasks take their turns in order, and a failure leaves no thread waiting."""

import time

import pytest

from bayesinr.runtime.threads import Threads
from bayesinr.runtime.turns import Turns


def test_turns_come_in_order_though_later_tasks_are_ready_first():
    order = []

    def task(number):
        time.sleep(0.002 * (3 - number % 4))
        with turns.of(number):
            order.append(number)

    with Threads(4) as threads, Turns() as turns:
        threads.map(task, range(12))
    assert order == list(range(12))


@pytest.mark.parametrize("fails_in_its_turn", [False, True])
def test_no_task_gets_a_turn_after_one_that_failed(fails_in_its_turn):
    order = []

    def task(number):
        if number == 2 and not fails_in_its_turn:
            raise MemoryError
        with turns.of(number):
            if number == 2:
                raise MemoryError
            order.append(number)

    with pytest.raises(MemoryError), Threads(4) as threads, Turns() as turns:
        threads.map(task, range(12))
    assert order == [0, 1]

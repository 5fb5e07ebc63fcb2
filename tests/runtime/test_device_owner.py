"""One thread does all of a device's work, while other threads work on the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from helpers import photo, psnr

import bayesinr
from bayesinr.codecs import driver
from bayesinr.codecs.photo import device_refinement, posterior
from bayesinr.runtime import devices
from bayesinr.runtime.device_owner import DeviceOwner
from bayesinr.runtime.devices import Machine

PATIENCE = 60  # In seconds. Only a failing test waits this long.


def test_a_stage_on_the_cpu_runs_during_another_tasks_stage_on_the_device():
    owner = DeviceOwner()
    meeting = threading.Barrier(2, timeout=PATIENCE)
    stages = iter([partial(owner.run, meeting.wait), meeting.wait])
    arrivals = owner.serve([lambda: next(stages)()] * 2, at_once=2)
    assert sorted(arrivals) == [0, 1]


def test_the_owner_runs_the_work_of_tasks_and_of_their_helpers():
    owner = DeviceOwner()

    def task(number):
        with ThreadPoolExecutor(2) as helpers:
            threads = set(helpers.map(owner.run, [threading.get_ident] * 3))
        threads.add(owner.run(lambda: owner.run(threading.get_ident)))
        return number, threads

    results = owner.serve([partial(task, number) for number in range(5)], at_once=2)
    assert results == [(number, {threading.get_ident()}) for number in range(5)]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("is_on_device", [False, True])
def test_an_error_ends_every_task(error, is_on_device):
    owner = DeviceOwner()
    threads_before = set(threading.enumerate())

    def fail():
        raise error

    def endless_task():
        while True:
            owner.run(int)

    failing_task = partial(owner.run, fail) if is_on_device else fail
    with pytest.raises(error):
        owner.serve([endless_task, failing_task, endless_task], at_once=2)
    assert set(threading.enumerate()) <= threads_before


@pytest.fixture
def device_threads(monkeypatch):
    """Run a GPU's code on two cores, and return the set of the threads that use the device."""
    threads = set()

    def noted(machine, real=Machine.torch):
        if machine.forces_torch:
            threads.add(threading.get_ident())
        return real(machine)

    monkeypatch.setenv("BAYESINR_ENGINE", "torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(Machine, "torch", noted)
    return threads


@pytest.mark.parametrize("options", [{"tune": "eye"}, {"prior": "bayes"}])
def test_one_thread_uses_the_device_for_all_batches(device_threads, options):
    images = [photo(24, 32), photo(24, 32, 50), photo(20, 20)]
    files = list(bayesinr.compress_many(images, quality=60, **options))
    assert all(isinstance(data, bytes) for data in files)
    assert len(device_threads) == 1


@pytest.mark.usefixtures("device_threads")
def test_pictures_of_both_orientations_are_one_batch(monkeypatch):
    batch_sizes = []

    def noted(prior, points, *arguments, real=posterior.fit_corrections, **options):
        batch_sizes.append(len(points.targets))
        return real(prior, points, *arguments, **options)

    monkeypatch.setattr(posterior, "fit_corrections", noted)
    images = [photo(128, 136), photo(136, 128, 100)]
    files = list(bayesinr.compress_many(images, psnr=33))
    assert batch_sizes == [2]
    assert min(map(psnr, images, map(bayesinr.decompress, files))) >= 33


@pytest.mark.usefixtures("device_threads")
def test_the_memory_that_batches_plan_for_does_not_add_up_across_threads(monkeypatch):
    """Three calls of three batches each share a device that has room for two pictures."""
    room = 2 * 16 * 16 * driver.DEVICE_BYTES
    planned = []  # The bytes of each batch that is on the device.
    totals = []
    second_arrival = threading.Event()

    def refine_on_device(refiner, pictures, *arguments):
        planned.append(sum(x.planes[..., 0].size for x in pictures) * driver.DEVICE_BYTES)
        totals.append(sum(planned))
        if len(planned) > 1:
            second_arrival.set()
        second_arrival.wait(0.05)
        planned.pop()

    @contextmanager
    def gpu_turn(machine):
        with devices._turns["a GPU"]:
            yield

    monkeypatch.setattr(Machine, "turn", gpu_turn)
    monkeypatch.setattr(driver, "batch_bytes", lambda device: room)
    monkeypatch.setattr(device_refinement.DeviceRefiner, "_on_device", refine_on_device)
    with ThreadPoolExecutor(3) as callers:
        calls = callers.map(
            lambda _: list(bayesinr.compress_many([photo(16, 16)] * 6, quality=50)), range(3)
        )
        assert all(isinstance(data, bytes) for files in calls for data in files)
    assert totals == [room] * 9

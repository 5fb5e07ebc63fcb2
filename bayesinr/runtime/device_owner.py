"""Keeping a device and the CPU busy at once, with one thread that *owns* the device.

A *task*, such as a batch of pictures, has stages on the CPU and stages on the device. Each task
runs on a thread of its own, and hands its device's stages to the owner. While it waits for one,
another task has the CPU's cores. So one stage at a time runs on the device, and one on the CPU.

The device is a GPU, say. To *have the cores* is to hold one lock, and no core is really reserved.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class _Request(NamedTuple):
    """Work for the owner, and the future that takes its result."""

    work: Callable[[], object]
    reply: Future


class DeviceOwner:
    """Runs other threads' work on the thread that created it, which must then call `serve`."""

    def __init__(self) -> None:
        """Make the calling thread the owner."""
        self._owner_thread = threading.get_ident()
        self._inbox: SimpleQueue[_Request | Future] = SimpleQueue()  # A future is an ended task.
        self._cores = threading.Lock()  # A task holds this during its stages on the CPU.
        self._thread_with_cores: int | None = None
        self._stopped: Future[None] = Future()  # It is done once no more work will be run.

    def serve(self, tasks: Iterable[Callable[[], T]], at_once: int) -> list[T]:
        """Return the results of the tasks, of which `at_once` are under way at a time.

        The first error, in a task or in the work that it hands over, is raised here. The other
        tasks then end with their present stage. An owner can serve only once.
        """
        pool = ThreadPoolExecutor(at_once)
        try:
            futures = [pool.submit(self._run_task, task) for task in tasks]
            for future in futures:
                future.add_done_callback(self._inbox.put)
            for _ in futures:
                self._serve_until_a_task_ends()
            return [future.result() for future in futures]
        finally:
            self._stopped.set_result(None)
            pool.shutdown(cancel_futures=True)

    def run(self, work: Callable[[], T]) -> T:
        """Return the result of `work`, which runs on the owner's thread.

        A task gives up the cores while it waits. A thread that a task has started does not hold
        them, so it only waits. The work must not wait for another thread that calls this, since the
        owner runs one piece of work at a time.
        """
        if threading.get_ident() == self._owner_thread:
            return work()
        if threading.get_ident() != self._thread_with_cores:  # A task has started this thread.
            return self._request(work)
        self._give_up_cores()
        try:
            return self._request(work)
        finally:
            self._take_cores()

    def _serve_until_a_task_ends(self) -> None:
        """Run the work that is handed over until a task has ended, and raise that task's error."""
        message = self._inbox.get()
        while isinstance(message, _Request):
            message.reply.set_result(message.work())
            message = self._inbox.get()
        message.result()

    def _request(self, work: Callable[[], T]) -> T:
        """Hand work to the owner, and wait for its result or for the owner to stop."""
        reply: Future = Future()
        self._inbox.put(_Request(work, reply))
        wait([reply, self._stopped], return_when=FIRST_COMPLETED)
        self._check_not_stopped()
        result: T = reply.result()
        return result

    def _run_task(self, task: Callable[[], T]) -> T:
        """Return a task's result. It starts when the cores are free."""
        self._take_cores()
        try:
            self._check_not_stopped()
            return task()
        finally:
            self._give_up_cores()

    def _check_not_stopped(self) -> None:
        """End the calling task if the owner has stopped."""
        if self._stopped.done():
            raise CancelledError

    def _take_cores(self) -> None:
        """Wait until no other task is in a stage on the CPU."""
        self._cores.acquire()
        self._thread_with_cores = threading.get_ident()

    def _give_up_cores(self) -> None:
        """Let another task go on with a stage on the CPU."""
        self._thread_with_cores = None
        self._cores.release()

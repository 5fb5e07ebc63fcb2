"""A case, which is one job done by us and by a peer, and the timing of both."""

import resource
import subprocess
import time
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

Action = Callable[[], object]

MOST_RUNS = 5
ENOUGH_SECONDS = 2.0  # An action is not run again once its runs have taken this long in all.
# A first run may have had to compile kernels, so it is made again unless it took this long.
SLOW_SECONDS = 15.0


class Clock(StrEnum):
    """What counts as time."""

    WALL = "wall"
    PROCESSOR = "processor"  # Of this process and its children. It misses the browser's.

    def now(self) -> float:
        """Return the clock's reading in seconds."""
        if self is Clock.WALL:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime


class Case(NamedTuple):
    """One job. Each action does the whole job, and may be run any number of times."""

    job: str
    ours: Action
    peer_name: str
    peer: Action
    reset: Action | None = None  # This is run before each of our runs, and is not timed.


class Times(NamedTuple):
    """The seconds that each side took over a case."""

    ours: float
    peer: float


def time_case(case: Case, clock: Clock) -> Times:
    """Return the best time of each side."""
    ours = best_seconds(case.ours, clock, case.reset)
    return Times(ours, best_seconds(case.peer, clock))


def best_seconds(action: Action, clock: Clock, reset: Action | None = None) -> float:
    """Return the least time of several runs of an action."""
    times = [seconds_of(action, clock, reset)]
    if times[0] < SLOW_SECONDS:
        times.append(seconds_of(action, clock, reset))
    while len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS:
        times.append(seconds_of(action, clock, reset))
    return min(times)


def seconds_of(action: Action, clock: Clock, reset: Action | None) -> float:
    """Run any reset and then the action, and return the action's time."""
    if reset:
        reset()
    began = clock.now()
    action()
    return clock.now() - began


def process(*command: object) -> Action:
    """Return the action of running a program, which exits with the program's errors if it fails."""
    arguments = [str(argument) for argument in command]

    def run() -> None:
        """Run the program, and discard what it prints."""
        finished = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if finished.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed: {finished.stderr.decode()}")

    return run

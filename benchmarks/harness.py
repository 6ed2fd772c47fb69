"""Run each contender in a process of its own, and compare with the fastest accurate peer."""

import math
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

REPEAT_SECONDS = 1.0  # a run is repeated, and the best time kept, while they total less
LONG_SECONDS = 3.0  # a peer's call that takes longer is not repeated
MOST_SECONDS = 60.0


@dataclass
class Contest:
    """`peers` lists each peer's settings, from the loosest; the first accurate one counts.

    `error` judges a result, and `accuracy` is the largest error allowed.
    """

    ours: Callable[[], Any]
    peers: dict[str, list[Callable[[], Any]]]
    error: Callable[[Any], float]
    accuracy: float
    floor: Callable[[], Any] | None = None  # bare arithmetic to compare with
    prepare: dict[str, Callable[[], Any]] = field(default_factory=dict)  # untimed, by contender
    patience: float = MOST_SECONDS  # for one call of a peer


class Timed(NamedTuple):
    """A result that brings its own time, since it was computed elsewhere."""

    seconds: float
    result: Any


class Run(NamedTuple):
    seconds: float
    error: float
    megabytes: float


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _child(pipe, run, prepare, error, fewest, to_beat, accuracy):
    warnings.simplefilter("ignore")
    arguments = [prepare()] if prepare else []
    pipe.send(None)
    before, times = _peak_megabytes(), []
    while len(times) < fewest or sum(times) < REPEAT_SECONDS:
        started = time.perf_counter()
        result = run(*arguments)
        seconds = time.perf_counter() - started
        seconds, result = result if isinstance(result, Timed) else (seconds, result)
        if not times:
            pipe.send(_peak_megabytes() - before)
            if accuracy is not None and not (missed := float(error(result))) <= accuracy:
                pipe.send((0.0, missed))  # its time does not count, so it is not repeated
                return
        times.append(seconds)
        if sum(times) > LONG_SECONDS * max(2 * fewest - 3, 0):
            break
    pipe.send((min(times), float(error(result)) if min(times) < to_beat else math.nan))


def measure(
    run, error, limit=MOST_SECONDS, prepare=None, fewest=2, to_beat=math.inf, accuracy=None
):
    """None if the first call takes over `limit` seconds, or fails."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(
        target=_child, args=(theirs, run, prepare, error, fewest, to_beat, accuracy)
    )
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return None
        megabytes = ours.recv()
        return Run(*ours.recv(), megabytes)
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def compare(contest):
    """Our run, the name and run of the fastest accurate peer (or None), and the floor's run."""
    ours = measure(contest.ours, contest.error, prepare=contest.prepare.get("dualfit"), fewest=3)
    if ours is None or not ours.error <= contest.accuracy:
        raise RuntimeError(f"dualfit failed, or missed the accuracy of {contest.accuracy}: {ours}")
    name, best = None, Run(math.inf, math.nan, math.nan)
    for peer, settings in contest.peers.items():
        for run in settings:
            limit = min(
                contest.patience, 1.1 * best.seconds + 0.7
            )  # the first call is not yet warm
            found = measure(
                run,
                contest.error,
                limit,
                contest.prepare.get(peer),
                to_beat=best.seconds,
                accuracy=contest.accuracy,
            )
            if found is None or found.seconds > best.seconds:
                break
            if found.error <= contest.accuracy:
                name, best = peer, found
                break
    if name is None:
        best = best._replace(seconds=contest.patience)
    floor = contest.floor and measure(contest.floor, lambda _: 0)
    return ours, name, best, floor

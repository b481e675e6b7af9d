"""Spread chunks of work over local cores or a Dask cluster, in order and in constant memory."""

from __future__ import annotations

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from dc_compile.options import require_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Kept = TypeVar("Kept")
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_IDLE_SECONDS = 60  # after which a worker ends, as it must if its parent was killed


class Pool(NamedTuple):
    submit: Callable[..., Any]  # gives a future
    width: Callable[[], int]  # how many tasks can run at once
    result: Callable[[Any], Any] = lambda future: future.result()


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _local(jobs: int) -> Iterator[Pool]:
    """Loky's workers, unlike multiprocessing's, do not run the user's script again."""
    from loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(
        jobs, timeout=_IDLE_SECONDS, initializer=_leave_ctrl_c_to_the_parent, env=_ONE_THREAD
    )
    try:
        yield Pool(executor.submit, lambda: jobs)
    except BrokenExecutor:
        raise OSError(
            "A worker process died, perhaps for lack of memory. Try again with fewer jobs."
        ) from None
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def _cluster(address: str) -> Iterator[Pool]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            'A scheduler needs Dask. Run `pip install distributed` (the "dask" extra).'
        ) from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise OSError(
            f"No Dask scheduler answers at {address}. Start one, or check the address."
        ) from None

    def wait_for_a_worker() -> None:
        try:
            client.wait_for_workers(1, timeout=_IDLE_SECONDS)
        except TimeoutError:
            raise OSError(f"The scheduler at {address} has no workers. Start some.") from None

    def result(future: Any) -> Any:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=_IDLE_SECONDS)
            wait_for_a_worker()  # Dask itself would wait for ever

    with client:
        wait_for_a_worker()
        try:
            # A task holds all that it needs, so Dask can run it again when a worker is lost.
            submit = partial(client.submit, pure=False)
            yield Pool(submit, lambda: sum(client.nthreads().values()), result)
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.client.ClosedClientError,
            RuntimeError,  # as from a scheduler that cannot import our function
        ) as error:
            told = str(error).strip().partition("\n")[0][:200]
            raise OSError(
                f"The Dask cluster failed ({type(error).__name__}: {told}). See its logs, and "
                "check that its scheduler and workers have this version of dc_compile."
            ) from None


def _in_order(
    pool: Pool, function: Callable[[Item], Result], work: Iterable[tuple[Kept, Item]]
) -> Iterator[tuple[Kept, Result]]:
    running: deque[tuple[Kept, Any]] = deque()
    for kept, item in work:
        running.append((kept, pool.submit(function, item)))
        while len(running) > 2 * pool.width() + 1:
            kept, future = running.popleft()
            yield kept, pool.result(future)
    for kept, future in running:
        yield kept, pool.result(future)


def spread(
    function: Callable[[Item], Result],
    work: Iterable[tuple[Kept, Item]],
    *,
    jobs: int | None,
    repays_workers: int,
    scheduler: str | None = None,
) -> Iterator[tuple[Kept, Result]]:
    """Apply `function` to the second of each pair. The first stays here, and is handed back.

    With `jobs=None` all cores are used, if there are at least `repays_workers` items.
    """
    if jobs is not None:
        require_count("jobs", jobs)
    if scheduler is None and jobs is None:
        work = iter(work)
        first = list(islice(work, repays_workers))
        jobs, work = 1, chain(first, work)
        if len(first) == repays_workers:
            from loky import cpu_count

            jobs = cpu_count()
        del first
    if scheduler is None and jobs == 1:
        yield from ((kept, function(item)) for kept, item in work)
        return
    with _cluster(scheduler) if scheduler else _local(jobs or 1) as pool:
        yield from _in_order(pool, function, work)

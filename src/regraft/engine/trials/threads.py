"""The threads that see trials or a review's files through, side by side."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

Result = TypeVar("Result")


class ThreadPool(Generic[Result]):
    """Tasks begin in the order given. Once one has failed, those given with it do not begin.

    The standard pool would hold the process until a model's answer came, minutes after Ctrl-C.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: SimpleQueue[tuple[Future[Result], Callable[[], Result]] | None] = SimpleQueue()
        self._unfinished: dict[Future[Result], None] = {}
        self._taking = threading.Lock()
        self._failure: BaseException | None = None
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    @property
    def busy(self) -> bool:
        return bool(self._unfinished)

    def give(self, task: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._unfinished[future] = None
        self._queue.put((future, task))
        return future

    def recover(self) -> None:
        """After a failure, let the tasks in flight end: they are paid for."""
        futures.wait(list(self._unfinished))
        self._failure = None

    def dismiss(self, seconds: float) -> None:
        """Begin nothing more, and wait so long at most for what is in flight."""
        self._failure = self._failure or futures.CancelledError()
        for _ in self._threads:
            self._queue.put(None)
        give_up = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, give_up - time.monotonic()))

    def _work(self) -> None:
        while True:
            # Taken in one step, so that no task is dropped for the failure of a later one.
            with self._taking:
                given, failure = self._queue.get(), self._failure
            if given is None:
                return
            future, task = given
            try:
                if failure:
                    raise failure
                result = task()
            except BaseException as error:
                self._failure = self._failure or error
                future.set_exception(error)
            else:
                del self._unfinished[future]
                future.set_result(result)
            self._unfinished.pop(future, None)

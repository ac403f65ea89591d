"""Runs the relay's slow work off its event loop: the store, prices and redaction."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, asynccontextmanager, suppress

from regraft.models.messages import Usage
from regraft.models.meter import Bill, metered
from regraft.models.profile import ModelProfile
from regraft.store.ledger import Account

RESERVING_SECONDS = 1.0


class Background:
    """Two threads that each work in order: one reserves, and the other settles and records.

    One thread would not do, since a reservation may wait for a settlement.
    """

    def __init__(self, account: Account) -> None:
        self._account = account
        self._reserving = ThreadPoolExecutor(1, "gateway-reserve")
        self._writing = ThreadPoolExecutor(1, "gateway-write")

    @asynccontextmanager
    async def metered(
        self, profile: ModelProfile, most: Usage, failed: Callable[[Exception], None]
    ) -> AsyncIterator[Bill]:
        """Reserves for a call, and settles it on exit.

        The exit awaits nothing, so a call that is cancelled at any point is still settled.
        """
        held = ExitStack()
        meter = metered(self._account, profile, most, "agent")
        reserved = self._reserving.submit(lambda: held.enter_context(meter))
        try:
            yield await asyncio.wrap_future(reserved)
        finally:
            reserved.add_done_callback(lambda _: self.write(held.close, failed))

    def write(
        self, work: Callable[[], object], failed: Callable[[Exception], None]
    ) -> Future[None]:
        """Queues the work, and passes any error that it raises to `failed`."""

        def attempt() -> None:
            try:
                work()
            except Exception as error:
                failed(error)

        return self._writing.submit(attempt)

    def flush(self) -> None:
        """Waits for the queued work. A reservation that is still waiting is released later."""
        with suppress(RuntimeError):  # the threads are being closed, which finishes the same work
            wait([self._reserving.submit(lambda: None)], RESERVING_SECONDS)
            self._writing.submit(lambda: None).result()

    def close(self) -> None:
        self._reserving.shutdown()
        self._writing.shutdown()

"""Spend, reserved before a step and settled after it, under the limits of a run, campaign and day.

The ledger only grows: a reservation is one row, and settling adds a row with the difference. If a
process is killed between the two, its reservation still counts, so spend is never forgotten.
"""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

from regraft.errors import BudgetExhausted, DayExhausted
from regraft.store.database import Database, transaction
from regraft.store.record import now
from regraft.wording import counted


class Spend(NamedTuple):
    """An amount of each thing that a budget can limit."""

    model_usd: float = 0.0
    compute_usd: float = 0.0
    tokens: int = 0
    calls: int = 0
    unpriced_calls: int = 0
    trials: int = 0  # that were begun
    seconds: float = 0.0  # by the clock, while a command worked

    def minus(self, other: "Spend") -> "Spend":
        return Spend._make(mine - theirs for mine, theirs in zip(self, other, strict=True))

    def money(self) -> str:
        return "unknown cost" if self.unpriced_calls else _dollars(self.model_usd)

    def describe(self) -> str:
        """Returns the calls, tokens and cost as a phrase."""
        compute = f"; compute {_dollars(self.compute_usd)}" if self.compute_usd > 0 else ""
        calls, tokens = counted(self.calls, "model call"), counted(self.tokens, "token")
        return f"{calls}, {tokens}, {self.money()}{compute}"

    def brief(self) -> str:
        """Returns the cost, or the tokens if the cost is unknown."""
        return f"{self.tokens:,} tokens" if self.unpriced_calls else f"${abs(self.model_usd):.2f}"

    def shown(self) -> dict[str, float | None]:
        """Returns the JSON form. One call of unknown price makes the model total unknown."""
        return {
            "model_usd": None if self.unpriced_calls else round(self.model_usd, 9) + 0.0,
            "compute_usd": round(self.compute_usd, 9) + 0.0,
            "tokens": self.tokens,
            "calls": self.calls,
        }

    def shown_in_full(self) -> dict[str, float | None]:
        """Returns the JSON form, with the trials and seconds too."""
        return self.shown() | {"trials": self.trials, "seconds": round(self.seconds, 3)}


def _dollars(usd: float) -> str:
    return "under $0.0001" if 1e-9 < usd < 0.00005 else f"${abs(usd):.4f}"


Caps = Mapping[str, float]
"""Limits, named as the fields of `Spend`."""

RUN, CAMPAIGN, DAY = SCOPES = ("run", "campaign", "day")
TOTALS = ", ".join(f"coalesce(sum({column}), 0)" for column in Spend._fields)
_MARKS = ", ".join("?" * len(Spend._fields))
_ADDED = ", ".join(f"{column} = {column} + excluded.{column}" for column in Spend._fields)


def today() -> str:
    return now()[:10]


@dataclass(frozen=True, slots=True)
class Reservation:
    most: Spend
    note: str
    day: str  # it is settled on this day, even after midnight


class Account:
    """Reserves and settles one command's spend. Threads may share it."""

    def __init__(self, db: Database, name: str, caps: Mapping[str, Caps], campaign: str) -> None:
        """`caps` are by scope. `campaign` is empty outside one."""
        self._db, self.name, self._caps, self._campaign = db, name, caps, campaign
        self._counted_until = time.monotonic()
        self._settled = threading.Condition(db.lock)
        self._in_flight = 0
        self._held = Spend()  # reserved here, and not settled
        # The largest reservation, so the order of calls does not matter.
        self.largest_call = Spend()

    def spent(self) -> Spend:
        return spent(self._db, RUN, self.name)

    def so_far(self) -> str:
        """Returns the spend in brief, without what is only reserved.

        A call that was stopped, or whose server gave no counts, is never settled. It is named.
        """
        with self._db.lock:
            known, unknown = self.spent().minus(self._held), self._held.calls - self._in_flight
        return known.brief() + (f" + {counted(unknown, 'uncounted call')}" if unknown > 0 else "")

    def left(self) -> dict[str, float]:
        """Returns what is left of each limit. The day's only pause a run, and are left out."""
        left: dict[str, float] = {}
        for scope, field, _, rest in self._limits(today()):
            if scope != DAY:
                left[field] = min(left.get(field, math.inf), max(0, rest))
        return left

    def reserve(self, most: Spend, note: str, hint: str = "") -> Reservation:
        """Reserves the most that a step may take, or raises if that would pass a limit."""
        with transaction(self._db):
            held = Reservation(most, note, today())
            for scope, field, cap, left in self._limits(held.day):
                wanted = getattr(most, field)
                if (wanted and wanted > left) or (field == "seconds" and left <= 0):
                    raise _refusal(scope, field, cap, wanted, left, hint)
            self._add(most, f"reserve {note}", held.day)
            self._held = Spend._make(map(add, self._held, most))
        return held

    def settle(self, held: Reservation, actual: Spend) -> None:
        """Replaces a reservation with what the step really took."""
        with self._db.lock:
            self._add(actual.minus(held.most), f"settle {held.note}", held.day)
            self._held = self._held.minus(held.most)

    def limit(self, scope: str, caps: Caps) -> None:
        """Replaces the limits of one scope."""
        self._caps = {**self._caps, scope: caps}

    @contextmanager
    def calling(self, most: Spend, note: str, hint: str = "") -> Iterator[Reservation]:
        """Reserves for one call. If only other threads' calls are in the way, it waits for them.

        So parallel calls fit in any budget that they would fit in one after another.
        """
        with self._settled:
            while True:
                try:
                    held = self.reserve(most, note, hint)
                    break
                except (BudgetExhausted, DayExhausted):
                    if not self._in_flight:
                        raise
                    self._settled.wait()
            self._in_flight += 1
            self.largest_call = Spend._make(map(max, self.largest_call, most))
        try:
            yield held
        finally:
            with self._settled:
                self._in_flight -= 1
                self._settled.notify_all()

    def close(self) -> None:
        self._add(Spend(), "time", today())

    def _names(self, day: str) -> dict[str, str]:
        return {RUN: self.name, CAMPAIGN: self._campaign, DAY: day}

    def _limits(self, day: str) -> Iterator[tuple[str, str, float, float]]:
        """Yields each limit's scope, field and size, and what is left of it."""
        uncounted = Spend(seconds=time.monotonic() - self._counted_until)
        for scope, name in self._names(day).items():
            if caps := self._caps.get(scope):
                used = spent(self._db, scope, name)
                for field, cap in caps.items():
                    yield scope, field, cap, cap - getattr(used, field) - getattr(uncounted, field)

    def _add(self, change: Spend, note: str, day: str) -> None:
        """Adds a ledger row, with the time since the previous one, and updates the totals."""
        with transaction(self._db):
            until, names = time.monotonic(), self._names(day)
            change = change._replace(seconds=until - self._counted_until)
            self._db.execute(
                f"INSERT INTO ledger VALUES (NULL, ?, ?, ?, ?, ?, {_MARKS})",
                (now(), *names.values(), note, *change),
            )
            self._db.executemany(
                f"INSERT INTO accounts VALUES (?, ?, {_MARKS}) ON CONFLICT DO UPDATE SET {_ADDED}",
                [(scope, name, *change) for scope, name in names.items() if name],
            )
            self._counted_until = until


def spent(db: Database, scope: str, name: str) -> Spend:
    query = f"SELECT {TOTALS} FROM accounts WHERE scope = ? AND name = ?"
    with db.lock:
        return Spend._make(db.execute(query, (scope, name)).fetchone())


def total(db: Database) -> Spend:
    query = f"SELECT {TOTALS} FROM accounts WHERE scope = ?"
    return Spend._make(db.execute(query, (DAY,)).fetchone())


def steps(db: Database, run: str, most: int) -> list[Spend]:
    """Returns a run's ledger in order, summed into at most `most` steps."""
    query = (
        f"SELECT {TOTALS} FROM (SELECT *, ntile(?) OVER (ORDER BY id) AS step"
        " FROM ledger WHERE run = ?) GROUP BY step ORDER BY step"
    )
    return list(map(Spend._make, db.execute(query, (most, run))))


def _refusal(
    scope: str, field: str, cap: float, wanted: float, left: float, hint: str
) -> BudgetExhausted | DayExhausted:
    limit = f"the {scope}'s {field} budget of {cap:.10g}"
    problem = f"{limit} is used up"
    if left > 0:
        wants, has = (f"{n:.4g}" if n < 1000 else f"{n:.0f}" for n in (wanted, left))
        problem = f"the next step may take {wants} of {limit}, and {has} is left{hint}"
    if scope != DAY:
        return BudgetExhausted(problem)
    later = "" if wanted > cap else "go on after midnight UTC, or "
    return DayExhausted(f"{problem}; {later}raise it and give the same command")

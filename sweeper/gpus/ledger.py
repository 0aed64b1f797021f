"""Which runs are on which cards of a node. Its workers share this through a locked file.

Ray counts the shares, but fills one card before the next, and knows of no other program.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import psutil
from pydantic import TypeAdapter

from sweeper.gpus.nvml import GB, Reading
from sweeper_common.files import replacing

_BUSY_MEMORY, _BUSY_USE = 0.25, 0.5  # A desktop or an idle notebook takes less than this.
_SETTLE_SECONDS = 2.0  # For so long after a run, the driver's figures may still be that run's.


@dataclass
class Card:
    """`others` is the memory that other programs held when no run of ours was last on it."""

    name: str
    total: int = 0
    others: int = 0
    is_exclusive: bool = False
    busy: str | None = None
    fault: str | None = None
    suspect_until: float = 0.0  # A run has met a fault that the driver does not report.
    left_at: float = 0.0
    told_at: float = 0.0
    was_out: bool = False  # As the user was last told.

    @property
    def room(self) -> int:
        """The memory that is there for our runs."""
        return self.total - self.others

    @property
    def is_settled(self) -> bool:
        """Whether the driver has had time to forget the last run."""
        return time.monotonic() > self.left_at + _SETTLE_SECONDS

    def update(self, now: Reading, has_runs: bool) -> None:
        """Take a reading. In a container nothing tells our processes from others, so that waits."""
        self.total, self.is_exclusive = now.total, now.is_exclusive
        if now.fault or time.monotonic() > self.suspect_until:
            self.fault = now.fault
        if has_runs:
            return
        self.others, self.busy = now.used, None
        if now.used > _BUSY_MEMORY * now.total:
            self.busy = f"other programs hold {now.used / GB:.0f} of its {now.total / GB:.0f} GB"
        elif now.processes and now.is_exclusive:
            self.busy, self.others = "it admits one program, and has one", now.total
        elif now.processes and (now.use or 0) > _BUSY_USE and self.is_settled:
            self.busy = "another program computes on it"


@dataclass
class Claim:
    """A run's or a stack's need of `gpu` cards. While it waits, later claims leave it its place."""

    run_ids: list[str]
    gpu: float
    room: float = 0  # It has run out of so much memory, and goes where there is more.
    cards: list[str] = field(default_factory=list)
    is_running: bool = False
    pid: int = field(default_factory=os.getpid)

    @property
    def share(self) -> float:
        """Its part of each of its cards."""
        return min(1, self.gpu)


@dataclass
class Ledger:
    """The cards by name, and the claims by worker, oldest first."""

    cards: dict[str, Card] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)

    def running_on(self, name: str) -> list[Claim]:
        """Return the claims that are being served on a card."""
        return [c for c in self.claims.values() if c.is_running and name in c.cards]

    def usable(self, names: list[str], claim: Claim) -> dict[str, float]:
        """Return the cards on which a claim could ever run as things stand, and what they can take.

        Only if too few are free do busy ones count. There a run settles for half of its share.
        """
        count = math.ceil(claim.gpu)
        sound = [self.cards[name] for name in names if not self.cards[name].fault]
        roomy = [card for card in sound if card.room >= claim.room]
        sound = roomy if len(roomy) >= count else sound
        limits = {card.name: 1.0 for card in sound if not card.busy}
        if len(limits) < count:
            limits |= {card.name: min(1, 2 * card.room / card.total) for card in sound if card.busy}
        limits = {name: limit for name, limit in limits.items() if limit >= claim.share}
        return limits if len(limits) >= count else {}

    def place(self, worker: str, names: list[str], claim: Claim) -> None:
        """Put a claim on the emptiest of these cards, and let it run if they have room now."""
        self.claims[worker] = claim
        limits, loads, is_ahead = self.usable(names, claim), dict.fromkeys(self.cards, 0.0), True
        for other in self.claims.values():
            is_ahead &= other is not claim
            for name in other.cards if other.is_running or is_ahead else ():
                loads[name] += 1 if self.cards[name].is_exclusive else other.share
        emptiest = sorted(limits, key=lambda name: round(loads[name] - limits[name], 6))
        claim.cards = emptiest[: math.ceil(claim.gpu)]
        fits = [loads[name] + claim.share <= limits[name] + 1e-6 for name in claim.cards]
        claim.is_running = bool(fits) and all(fits)


_STORED = TypeAdapter(Ledger)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Ledger]:
    """Give the ledger to one process at a time, without the claims of any that have died."""
    with filelock.FileLock(path.with_suffix(".lock")):
        ledger = _STORED.validate_json(path.read_bytes()) if path.exists() else Ledger()
        ledger.claims = {key: c for key, c in ledger.claims.items() if psutil.pid_exists(c.pid)}
        yield ledger
        with replacing(path, durable=False) as partial:
            partial.write_bytes(_STORED.dump_json(ledger))

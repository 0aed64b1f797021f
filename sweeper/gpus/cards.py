"""A worker's cards: take some for an attempt, watch them, and tell their faults from a run's."""

import contextlib
import math
import os
import re
import socket
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from sweeper.events import CardState, Warned, Watcher
from sweeper.gpus import ledger, nvml
from sweeper.gpus.ledger import Card, Claim, Ledger
from sweeper.gpus.meter import Meter
from sweeper.gpus.nvml import GB, Reading
from sweeper.runs import Group, Run

# Whoever starts a Ray node for one sweep alone lists its cards here. Any of them may then be used.
OWN_CARDS_VARIABLE = "SWEEPER_CARDS"
_POLL_SECONDS = 0.25
_TELL_SECONDS = 2.0
_PATIENCE_SECONDS = 3.0  # Without a usable card for so long, a worker gives its runs back.
_SUSPECT_SECONDS = 60.0
_MOST_EXCUSES = 5  # A run that fails so often on one worker may be the cause after all.
_NO_MEMORY = re.compile(
    r"CUDA.{0,20}out of memory|RESOURCE_EXHAUSTED|ResourceExhausted|_ALLOC_FAILED|OUT_OF_MEMORY"
    r"|cuda\.memory\.OutOfMemoryError"
)
_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|busy or unavailable|CUDA unknown error"
    r"|CUDA error: unknown error|CUDA_ERROR_(ECC_UNCORRECTABLE|DEVICE_UNAVAILABLE)"
)


class NoCard(Exception):
    """None of a worker's cards can be used for now, or it was told to stop while it waited."""


class Cards:
    """`names` are those that the worker may use, and `path` is its node's ledger.

    Unless it `places` runs, it only measures. Without names it does nothing.
    """

    def __init__(
        self,
        names: list[str],
        path: Path,
        on_event: Watcher,
        should_stop: Callable[[], bool],
        places: bool = True,
    ) -> None:
        self._names = names if any(nvml.read(name) != Reading() for name in names) else []
        self._path, self._on_event, self._should_stop = path, on_event, should_stop
        self._places, self._key, self._host = places, uuid.uuid4().hex, _node_name()
        self._claim, self.meter = Claim([], 0), Meter()
        self._needs: dict[str, tuple[float, float]] = {}  # A configuration's `gpu` and `room`.
        self._excuses: Counter[str] = Counter()

    @contextlib.contextmanager
    def taken(self, runs: Group, gpu: float) -> Iterator[dict[str, str]]:
        """Wait for room, and give the variables that put the runs there. Raises `NoCard`."""
        needs = self._needs.get(_configuration(runs[0]), (gpu, 0))
        self._claim = claim = Claim([run.run_id for run in runs], *needs)
        self.meter = Meter()
        if not gpu or len(self._names) < gpu:
            yield {}
            return
        try:
            self._wait_for_room(claim)
            yield {nvml.VISIBLE: ",".join(claim.cards)} if self._places else {}
        finally:
            with ledger.opened(self._path) as book:
                book.claims.pop(self._key, None)
                for name in book.cards.keys() & claim.cards if claim.is_running else ():
                    book.cards[name].left_at = time.monotonic()
                    self.meter.had_company |= bool(book.running_on(name))
                claim.is_running = False

    def is_usable(self) -> bool:
        """Tell whether the claim that met `NoCard` could run by now."""
        with self._read(self._names) as (book, _):
            return bool(book.usable(self._names, self._claim))

    def watch(self) -> None:
        """Measure the attempt in progress, and report on the cards. Any thread may call this."""
        claim, meter = self._claim, self.meter
        if not self._names:
            return
        with self._read([]) as (book, _):
            for name in self._names:
                card, is_ours = book.cards[name], claim.is_running and name in claim.cards
                is_due = time.monotonic() > card.told_at + _TELL_SECONDS
                if is_ours or is_due:
                    claims = book.running_on(name)
                    card.update(now := nvml.read(name), bool(claims))
                    if is_ours and claims:
                        meter.add(card, now, len(claims))
                    if is_due:
                        self._tell(card, now, claims)

    def excuse(self, run: Run, error: str) -> str | None:
        """Return why the last attempt's failure was not the run's own, if it is to try again."""
        claim, key = self._claim, _configuration(run)
        if not (self._places and claim.cards) or self._excuses[run.run_id] >= _MOST_EXCUSES:
            return None
        why = None
        with self._read(self._names) as (book, _):
            used = [book.cards[name] for name in claim.cards]
            where, room = self._named(*claim.cards), min(card.room for card in used)
            if fault := _FAULT.search(error):
                for card in used:
                    card.fault = f'a run met "{fault[0]}"'
                    card.suspect_until = time.monotonic() + _SUSPECT_SECONDS
            usable = book.usable(self._names, claim)
            more = room + used[0].total / 20
            if any(card.fault for card in used):
                why = f"{where} has failed"
            elif not _NO_MEMORY.search(error):
                return None
            elif any(card.busy and card.name not in usable for card in used):
                why = f"another program has taken the memory of {where}"
                self._needs.pop(key, None)
            elif claim.gpu < 1 and self.meter.had_company:
                self._needs[key] = (gpu := min(1, 2 * claim.gpu)), claim.room
                why = f"a run ran out of memory on a shared card, and now gets {gpu:g} GPU"
            elif sum(book.cards[name].room >= more for name in usable) >= claim.gpu:
                self._needs[key] = claim.gpu, more
                why = f"a run ran out of the {room / GB:.0f} GB that {where} has free"
        self._excuses[run.run_id] += bool(why)
        return why and f"{why}. It tries again, which uses none of its retries"

    def hindrance(self, error: str) -> str | None:
        """Return what the cards had to do with the last attempt's failure, if anything."""
        if not self._claim.cards:
            return None
        with self._read(self._claim.cards) as (book, _):
            for card in map(book.cards.__getitem__, self._claim.cards):
                if why := card.fault or (card.busy if _NO_MEMORY.search(error) else None):
                    return f"{self._named(card.name)}: {why}"
        return None

    def _wait_for_room(self, claim: Claim) -> None:
        hopeful_at = time.monotonic()
        while True:
            with self._read(self._names) as (book, readings):
                if self._places:
                    book.place(self._key, self._names, claim)
                else:
                    claim.cards, claim.is_running = self._names[: math.ceil(claim.gpu)], True
                    book.claims[self._key] = claim
                for name, now in readings.items():
                    if _is_out(card := book.cards[name]) != card.was_out:
                        self._tell(card, now, book.running_on(name))
            if claim.is_running:
                return
            if claim.cards:
                hopeful_at = time.monotonic()
            elif time.monotonic() > hopeful_at + _PATIENCE_SECONDS:
                where = f"{self._named(*self._names)} has no room for a run"
                self._on_event(Warned(f"{where}, so its workers wait until it has"))
                raise NoCard
            if self._should_stop():
                raise NoCard
            time.sleep(_POLL_SECONDS)

    @contextlib.contextmanager
    def _read(self, names: list[str]) -> Iterator[tuple[Ledger, dict[str, Reading]]]:
        """Give the ledger, with these cards as they stand now."""
        with ledger.opened(self._path) as book:
            book.cards = {name: Card(name) for name in self._names} | book.cards
            readings = {name: nvml.read(name) for name in names}
            for name, now in readings.items():
                book.cards[name].update(now, bool(book.running_on(name)))
            yield book, readings

    def _tell(self, card: Card, now: Reading, claims: list[Claim]) -> None:
        card.told_at = time.monotonic()
        if self._places and _is_out(card) != card.was_out:
            card.was_out = not card.was_out
            state = "free again"
            if card.was_out:
                how_long = "" if card.fault else " while others are free"
                state = f"left out{how_long}: {card.fault or card.busy}"
            self._on_event(Warned(f"{self._named(card.name)} is {state}"))
        run_ids = [run_id for claim in claims for run_id in claim.run_ids]
        memory = round(now.used / GB, 2), round(now.total / GB, 2)
        avoided = (card.fault or card.busy) if card.was_out else None
        self._on_event(
            CardState(self._host, card.name, now.model, *memory, now.use, run_ids, avoided)
        )

    def _named(self, *names: str) -> str:
        return f"GPU {','.join(names)} of {self._host}"


def _node_name() -> str:
    """Small Slurm jobs may share a host, and each then numbers its own cards from 0."""
    job = "_".join(os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK"))
    return socket.gethostname() + ("" if job == "_" else f"/{job}")


def _is_out(card: Card) -> bool:
    return bool(card.fault or (card.busy and (card.is_settled or card.was_out)))


def _configuration(run: Run) -> str:
    return repr((run.trainable, run.params))

"""The searches of all grid cells, as one source of runs."""

from collections import Counter
from collections.abc import Collection

from analysis.record import Sweep
from analysis.record.search_log import SearchLog
from search_spaces import Configuration
from search_spaces.identity import exact
from sweeper.planning.plan import Plan
from sweeper.planning.run_ids import values_for
from sweeper.runs import Run
from sweeper.sources.base import RunSource
from sweeper.sources.search.cell import CellSearch, digest, new_log
from sweeper.sources.search.fidelity import FidelitySearch
from sweeper.sources.search.racing import RaceSearch
from sweeper_common.errors import InputError

RULES: dict[str, type[CellSearch]] = {"race": RaceSearch, "fidelity": FidelitySearch}


class SearchSource(RunSource):
    """Shares the workers evenly among the cells."""

    def __init__(self, plan: Plan, folder: Sweep) -> None:
        assert plan.spec.search
        self._plan, self._folder = plan, folder
        self._cells: list[CellSearch] = []
        self._awaited: dict[str, CellSearch] = {}  # The cell that waits for each search run.
        self._keys: dict[str, str] = {}  # The id of each cell's search, by a digest of the cell.
        for config in plan.configurations:
            log, key = self._log_of(config), digest(config.key)
            self._keys[key + log.search_id * (key in self._keys)] = log.search_id
            if log.rule not in RULES:
                problem = f"a search in {folder} began under the rule {log.rule!r}"
                raise InputError(f"{problem}, which this release lacks: upgrade seed-sweeper")
            self._cells.append(RULES[log.rule](plan, config, log))
            self._awaited |= {assignment.run_id: self._cells[-1] for assignment in log.runs}

    def start(self, finished: Collection[str]) -> list[Run]:
        recorded = set(self._folder.run_ids())
        set_aside = Counter(self._folder.set_aside_ids())
        for cell in self._cells:
            cell.note_corrections(finished, recorded, set_aside)
        for run_id in [run_id for run_id in self._awaited if run_id in finished]:
            self.on_finished(run_id)
        with self._plan.project.as_working_directory():
            runs = [run for cell in self._cells for run in cell.started()]
            runs += [run for cell in self._cells for run in cell.conclusion()]
        # A search needs the run's history, so redo runs whose run file is damaged.
        return [run._replace(replaces="") if run.run_id in self._awaited else run for run in runs]

    @property
    def to_come(self) -> int:
        return sum(cell.log.to_come for cell in self._cells)

    def propose(self, count: int) -> list[Run]:
        """The cell that has had the fewest runs goes first."""
        for cell in sorted(self._cells, key=lambda cell: len(cell.log.runs)):
            if cell.log.to_come:
                with self._plan.project.as_working_directory():
                    runs = cell.decide()
                if runs or not cell.log.to_come:
                    self._plan.save_variants(self._folder)
                    self._folder.write_search(cell.log)
                self._awaited |= {run.run_id: cell for run in runs if run.run_id in cell.places}
                if runs:
                    return runs
        return []

    def on_finished(self, run_id: str) -> None:
        if run_id in self._awaited and (found := self._folder.read_run(run_id)):
            with self._plan.project.as_working_directory():
                self._awaited.pop(run_id).on_result(found)

    def winners(self) -> list[tuple[int, Configuration | None]]:
        """Return the number of each cell whose search is over, with its winner if it has one."""
        return [(i, cell.winner) for i, cell in enumerate(self._cells) if not cell.log.to_come]

    def save(self) -> dict[str, str]:
        for cell in self._cells:
            self._folder.write_search(cell.log)
        return self._keys

    def remarks(self) -> list[str]:
        return [
            f"the search of {self._plan.label(config)} {remark}"
            for config, cell in zip(self._plan.configurations, self._cells, strict=True)
            for remark in cell.remarks()
        ]

    def _log_of(self, cell: Configuration) -> SearchLog:
        """A stored search goes on only if it has exactly the cell's values and ranges."""
        part = self._plan.parts[cell.variant]
        search = part.search
        assert search
        defaults = self._plan.declarations[cell.trainable].defaults
        salt = self._plan.definition_of(search.metric)
        salt += exact(part.derived) if part.derived else ""
        while True:
            new = new_log(search, cell, salt)
            log = self._folder.read_search(new.search_id) or new
            shared = values_for(frozenset(log.params), cell.params, defaults)
            is_same = shared == exact(log.params) and _choices(log) == _choices(new)
            if is_same and log.search_id not in self._keys.values():
                log.params, log.variant = cell.params, cell.variant
                return log
            salt += "+"


def _choices(log: SearchLog) -> str:
    return exact({name: extent.get("choice") for name, extent in log.space.items()})

"""What a sweep found, in a few sentences. They open the report, and end `sweeper run`."""

from typing import Any, Unpack

import pandas as pd

from analysis.errors import AnalysisError
from analysis.factorial import effects_of
from analysis.inference.effects import Effects
from analysis.inference.results import About
from analysis.options import Names, RunOptions
from analysis.output import findings as wording
from analysis.schema import has_phases, split_names
from analysis.selection.choosing import choose_runs
from analysis.selection.reading import Source, read_table
from analysis.text import Proviso
from analysis.verdicts import verdict

MOST_SENTENCES = 5


def findings(
    source: Source,
    metric: Names = None,
    by: Names = None,
    baseline: Any = None,
    **options: Unpack[RunOptions],
) -> list[str]:
    """Return at most five sentences: the best configuration, what matters, failed, and is open.

    What matters is the verdicts of a sweep with `decide`, and else the `effects`, whose arguments
    these are. Raises `AnalysisError` only if the source or an argument cannot be used.
    """
    return Review(source, metric, by, baseline, "auto", options).sentences


class Review:
    """The analyses behind `findings`. `omitted` says why one of them could not be made.

    `runs` are those that the options choose, and `everything` also has a search's and all folds.
    """

    def __init__(
        self,
        source: Source,
        metric: Names,
        by: Names,
        baseline: Any,
        test: str,
        options: RunOptions,
    ) -> None:
        table = read_table(source, [by, "dataset"], metric, **options)
        # A selection must not pick the easiest dataset.
        apart = "dataset" in table.frame and "dataset" not in split_names(options.get("over"))
        dataset = "dataset" if apart else None
        runs = self.runs = choose_runs(table, metric, by, dataset, over_folds=True, **options)
        kept = ("where", "current", "at_best", "minimize", "maximize", "allow_test", "stage")
        filters: Any = {name: value for name, value in options.items() if name in kept}
        filters["at_best"] = options.get("at_best") if "step" in table.frame else None
        filters["take"] = "last" if "step" in table.frame and options.get("take") else None
        phase = "phase" if has_phases(table.frame) else None
        self.everything = choose_runs(table, None, by, phase, **filters)
        self.metric: str | None = None
        if runs.metrics and len(runs.frame):
            self.metric = runs.metrics[0] if metric else runs.main_metric()
        self.omitted: list[str] = []
        self.verdicts: pd.DataFrame | None = None
        self.effects: Effects | None = None
        if runs.decisions:
            try:
                self.verdicts = verdict(table, **options)
            except AnalysisError as error:
                self.omitted.append(f"Verdict: {error}")
        if self.metric and runs.keys() and (by or not runs.is_unconfirmed):
            try:
                self.effects = effects_of(runs, self.metric, by, baseline, test=test)
            except AnalysisError as error:
                if by:  # What the user asked for must not fail quietly.
                    raise
                self.omitted.append(f"Effects: {error}")
        asked = [decision.log.metric for decision in runs.decisions.values()]
        is_own_question = not by and (not metric or self.metric in asked)
        self.is_decided = self.verdicts is not None and is_own_question
        self.sentences = self._sentences()

    @property
    def more(self) -> list[str]:
        """What else there is to say of the verdicts."""
        said = [] if self.verdicts is None else About.of(self.verdicts).conclusion
        return [sentence for sentence in said if sentence not in self.sentences]

    def _sentences(self) -> list[str]:
        best: list[str] = []
        if self.metric and not self.runs.is_unconfirmed:
            best = wording.best(self.runs, self.metric, self.effects)
        lost = wording.lost_runs(self.everything, self.runs.labels)
        if provisos := [note for note in self.runs.notes if isinstance(note, Proviso)]:
            lost = [" ".join(provisos), *lost]
        if self.verdicts is not None and self.is_decided:
            said = About.of(self.verdicts).conclusion[: MOST_SENTENCES - len(lost)]
            return [*said, *lost]  # Means over unequal seeds could name another best.
        if not self.effects:
            return best + lost
        still_open = wording.still_open(self.effects)
        room = MOST_SENTENCES - len(best + lost + still_open)
        return best + wording.what_matters(self.effects, room) + lost + still_open

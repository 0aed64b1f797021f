"""One made-up training, written in every format, gives the same curves and scores from all.

It logs two metrics at uneven steps of their own, has a NaN, is stopped, and resumes from a
checkpoint. What it had logged after the checkpoint must leave no trace.
"""

import json
import math
import random
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

from analysis import load, load_history, summarize
from sweeper_common import logs
from sweeper_common.scores import Take
from tests import log_writers
from tests.log_writers import START, write
from tests.support import curve
from trainables.command.arguments import OURS
from trainables.command.reporting import Reporter

NOISE = ["Downloading... done", "", "saved {path}", " 50%|##  | 2/4 [00:01<00:01]"]
ABANDONED = 99.0


@dataclass
class Training:
    """`rows` are what counts. `attempts` are the rows that were logged, before and after a stop."""

    rows: list[dict]
    attempts: tuple[list[dict], list[dict]]
    rng: random.Random

    @classmethod
    def made_up(cls, seed, diverges=False):
        rng, rows, step = random.Random(seed), [], 0
        for index in range(rng.randint(16, 30)):
            step += rng.randint(1, 40)
            names = ["loss", "acc"] if index % 4 == 0 else rng.choice([["loss"]] * 2 + [["acc"]])
            rows.append({"step": step} | {name: rng.randint(1, 255) / 256 for name in names})
        rows.append({"step": step + 7, "loss": math.nan if diverges else 0.25, "acc": 0.75})
        rng.choice([row for row in rows[1:-1] if "loss" in row])["loss"] = math.nan
        checkpoint = rng.randint(9, len(rows) - 5)
        lost = rows[checkpoint : checkpoint + rng.choice([0, 1, 4])]
        lost = [dict.fromkeys(row, ABANDONED) | {"step": row["step"]} for row in lost]
        return cls(rows, (rows[:checkpoint] + lost, rows[checkpoint:]), rng)

    def upto(self, attempt):
        """All that a file holds which is written anew from the checkpoint's state."""
        return self.rows if attempt else self.attempts[0]

    def lines(self, attempt, form):
        texts = [form(row) for row in self.attempts[attempt]]
        for noise in NOISE:
            texts.insert(self.rng.randrange(len(texts)), noise)
        return "\n".join([*texts, ""])

    def points(self, name):
        return [(row["step"], row[name]) for row in self.rows if name in row]


def append(path, text, header=""):
    write(path, (path.read_text() if path.exists() else header) + text)


def table(rows, names=("step", "loss", "acc")):
    return "".join(",".join(str(row.get(name, "")) for name in names) + "\n" for row in rows)


def json_lines(folder, training, attempt):
    append(folder / "metrics.jsonl", training.lines(attempt, json.dumps))


def json_list(folder, training, attempt):
    write(folder / "metrics.json", json.dumps(training.upto(attempt)))


def csv_appended(folder, training, attempt):
    append(folder / "metrics.csv", "\nstep,loss,acc\n" + table(training.attempts[attempt]))


def events(folder, training, attempt):
    log_writers.write_events(folder, training.attempts[attempt])


def events_purged(folder, training, attempt):
    rows = training.attempts[attempt]
    log_writers.write_events(folder, rows, purge_step=rows[0]["step"])


def wandb(folder, training, attempt):
    log_writers.write_wandb(folder, training.attempts[attempt])


def mlruns(folder, training, attempt):
    log_writers.write_mlflow_run(folder, 0, {}, training.attempts[attempt])


def mlflow_database(folder, training, attempt):
    log_writers.write_mlflow_database(folder / "mlflow.db", [({}, training.attempts[attempt])])
    return folder / "mlflow.db"


def trainer_state(folder, training, attempt):
    rows = training.upto(attempt)
    state = json.dumps({"log_history": rows})
    write(folder / f"checkpoint-{rows[-1]['step']}/trainer_state.json", state)


def progress(folder, training, attempt):
    header = "time/total_timesteps,loss,acc\n"
    append(folder / "progress.csv", table(training.attempts[attempt]), header)


def evaluations(folder, training, attempt):
    steps, values = zip(*((r["step"], r["acc"]) for r in training.upto(attempt) if "acc" in r))  # noqa: B905
    episodes = np.add.outer(values, [-1, 1])
    np.savez(folder / "evaluations.npz", timesteps=steps, results=episodes)


def monitor(folder, training, attempt):
    rows = [row for row in training.upto(attempt) if "acc" in row]
    lengths = np.diff([0, *(row["step"] for row in rows)])
    episodes = [(row["acc"], n, row["step"]) for row, n in zip(rows, lengths, strict=True)]
    log_writers.write_monitor(folder / "monitor.csv", episodes)


def printed_json(folder, training, attempt):
    return training.lines(attempt, json.dumps).encode()


def printed_dicts(folder, training, attempt):
    return training.lines(attempt, repr).encode()


def printed_text(folder, training, attempt):
    return training.lines(attempt, lambda row: " ".join(f"{n} {row[n]}" for n in row)).encode()


def chart(folder, training, attempt):
    return write(folder / "chart.csv", "Step,a - loss,a - acc\n" + table(training.upto(attempt)))


def table_of_steps(folder, training, attempt):
    rows = table([row | {"seed": 0} for row in training.upto(attempt)], ("seed", *training.rows[0]))
    return write(folder / "steps.csv", "seed,step,loss,acc\n" + rows)


def ray_tune(folder, training, attempt):
    def line(row):
        values = {name: row[name] for name in row if name != "step"}
        return json.dumps(values | {"training_iteration": row["step"], "timestamp": START})

    write(folder / "trial/params.json", "{}")
    append(folder / "trial/result.json", training.lines(attempt, line))


def optuna_journal(folder, training, attempt):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    if attempt:
        storage = JournalStorage(JournalFileBackend(str(folder / "journal.log")))
        steps, values = zip(*training.points("acc"), strict=True)
        reports = dict(zip(steps, values, strict=True))
        trial = optuna.trial.create_trial(value=values[-1], intermediate_values=reports)
        optuna.create_study(storage=storage).add_trial(trial)
    return folder / "journal.log"


# The writers of the formats in `sweeper_common.logs`, by their names there.
FILES = {
    "metrics.jsonl": json_lines,
    "metrics.json": json_list,
    "metrics.csv": csv_appended,
    "events": events,
    "events, purged": events_purged,
    "wandb": wandb,
    "mlruns": mlruns,
    "mlflow.db": mlflow_database,
    "trainer_state.json": trainer_state,
    "progress.csv": progress,
    "evaluations.npz": evaluations,
    "monitor.csv": monitor,
}
PRINTED = [printed_json, printed_dicts, printed_text]
STORES = [chart, table_of_steps, ray_tune, optuna_journal]
ONE_METRIC = {evaluations: "eval/mean_reward", monitor: "r", optuna_journal: "value"}
SEEDS = range(4)


def names_in(writer):
    """The format's name for each of the training's metrics that it holds."""
    return {ONE_METRIC[writer]: "acc"} if writer in ONE_METRIC else {"loss": "loss", "acc": "acc"}


def scores_by_hand(points):
    xs, ys = zip(*((x, y) for x, y in points if not math.isnan(y)), strict=True)
    area = sum((xs[i] - xs[i - 1]) * (ys[i] + ys[i - 1]) / 2 for i in range(1, len(xs)))
    scores = {"last 3": sum(ys[-3:]) / 3, "area": area / (xs[-1] - xs[0])}
    return scores | {f"at {xs[len(xs) // 2]}": ys[len(xs) // 2]}


def live(folder, writer, training):
    """Follow both attempts as a sweep does, and return the outcome."""
    (folder / OURS).mkdir(parents=True)
    patterns = {name: rf"{name} (\S+)" for name in ("loss", "acc") if writer is printed_text}
    for attempt in (0, 1):
        reporter = Reporter(folder, [], {"stdout": patterns, "stderr": {}}, False, None)
        if isinstance(printed := writer(folder, training, attempt), bytes):
            for start in range(0, len(printed), 200):
                reporter.on_output("stdout", printed[start : start + 200])
        assert reporter.new_steps()
    return reporter.outcome()


def stored(folder, writer, training):
    folder.mkdir()
    writer(folder, training, 0)
    return writer(folder, training, 1) or folder


def test_every_format_with_curves_has_a_writer():
    assert {each.name for each in logs.formats()} - set(FILES) == {"all_results.json", "lm_eval"}


@pytest.mark.parametrize("writer", [*FILES.values(), *PRINTED])
def test_a_running_command_gives_the_curves_and_scores(tmp_path, writer):
    for seed in SEEDS:
        training = Training.made_up(seed, diverges=seed == 0)
        outcome = live(tmp_path / str(seed), writer, training)
        for name, own in names_in(writer).items():
            points = np.array(curve(outcome.history, name, "step")).T
            np.testing.assert_array_equal(points, training.points(own), f"seed {seed}")
            np.testing.assert_equal(outcome[name], training.rows[-1][own])
            xs, ys = points[np.isfinite(points[:, 1])].T
            for take, score in scores_by_hand(training.points(own)).items():
                assert Take.parse(take).of(xs, ys) == pytest.approx(score)


@pytest.mark.parametrize("writer", [*FILES.values(), *STORES])
def test_the_files_give_the_same_afterwards(tmp_path, writer):
    warnings.filterwarnings("ignore", ".*(not a JSON object|damaged line).*skipped")
    for seed in SEEDS:
        training = Training.made_up(seed)
        history = load_history(stored(tmp_path / str(seed), writer, training), quiet=True)
        for name, own in names_in(writer).items():
            expected = [list(point) for point in training.points(own) if not math.isnan(point[1])]
            assert history[["step", name]].dropna().values.tolist() == expected, f"seed {seed}"
    for take, score in scores_by_hand(training.points(own)).items():
        assert summarize(history, name, take=take)["mean"].tolist() == pytest.approx([score])
    if "loss" in history and writer is not table_of_steps:  # It is refused: NaN reads as a gap.
        source = stored(tmp_path / "nan", writer, Training.made_up(0, diverges=True))
        assert summarize(load(source, quiet=True), "loss")["diverged"].tolist() == [1]

"""What `best` may claim of a winner, and what it must say beside the numbers."""

import math
from pathlib import Path

import pytest

import analysis
import sweeper
from analysis.conclusions import Review
from analysis.inference.results import About

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.slow]
SPACE = {"x": {"uniform": [0, 1], "start": 0.9}}


def search(body, seeds=2, top=None, **block):
    Path("model.py").write_text(f"def train(config, seed):\n    x = config['x']\n    {body}\n")
    block = {"space": SPACE, "minimize": "val", "budget": 6, "confirm_seeds": 2} | block
    spec = {"trainable": "model.py:train", "seeds": seeds, "search": block}
    sweeper.run(spec | {"stop_after_failures": 0} | (top or {}), "out", in_process=True)
    best = analysis.winners("out")
    return best.iloc[0], About.of(best).caption


def test_an_edit_between_the_start_and_the_winner_is_no_gain(caplog):
    body = "return {'val': (x - 0.3) ** 2 + seed / 1e6 + %s}"
    before, _ = search(body % 1)
    assert before.gain == pytest.approx(0.36 - (before.x - 0.3) ** 2)
    stale = len(analysis.load("out"))
    after, caption = search(body % 0.5, budget=12)
    assert after.x != before.x
    assert math.isnan(after.gain)
    assert "has no gain" in caption
    assert f"{stale} stale runs" in caplog.text


def test_a_requirement_is_judged_at_the_step_that_the_search_judged():
    body = "yield from ({'val': x + (step - 2) ** 2, 'size': step} for step in range(9))"
    winner, caption = search(body, at_best="val", require=["size < 5"])
    assert winner.n == 2
    assert "breaks" not in caption


def test_a_seed_that_always_fails_is_named_with_the_candidates_that_it_put_out():
    _, caption = search("return {'val': x + 1 / (seed - 1)}", budget=12)
    rows = analysis.load("out")
    assert f"A failed run put out {(rows.status == 'failed').sum()} of" in caption
    review = Review("out", None, None, None, "auto", {})
    assert "all with seed=1" in " ".join(review.sentences + review.more)


def test_a_search_without_a_winner_says_so():
    assert "There is no winner" in search("return {'val': x}", require=["val < 0"])[1]


def test_a_lead_that_the_budget_cut_short_is_named():
    winner, caption = search("return {'val': (x - 0.3) ** 2 + seed / 1e6}", seeds=3)
    assert analysis.load("out").val.min() < 0.3
    assert winner.x == 0.9
    assert "led the winner on 1 seed" in caption


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_start_that_never_reaches_the_target_is_named():
    scores = {"scores": {"t": {"of": "val", "take": "time to 0.8"}}, "directions": {"val": "min"}}
    body = "yield from ({'val': x + 1 / step} for step in range(1, 20))"
    assert (
        "The start has an infinite t on 2 fresh seeds" in search(body, 2, scores, minimize="t")[1]
    )

import pytest
import torch
from scipy import stats

from trainables.vae import few_shot
from trainables.vae.streams import Stream


def test_separate_classes_are_always_told_apart():
    sizes = list(range(6, 31))
    embeddings = 100 * torch.eye(25).repeat_interleave(torch.tensor(sizes), 0)
    embeddings += Stream(0).normal(*embeddings.shape)
    names = ["acc_5w1s", "acc_5w5s", "acc_20w1s", "acc_20w5s"]
    found = few_shot.accuracies(embeddings, Stream(1).normal(len(embeddings), 9), sizes, tasks=60)
    assert all(found[name] == 100 and found[f"{name}_ci"] == 0 for name in names)
    assert found["acc_5w1s_pixels"] == pytest.approx(20, abs=4)
    one = few_shot.accuracies(embeddings, embeddings, [5] * 19, tasks=1)
    assert list(one) == ["acc_5w1s", "acc_5w1s_pixels"]


@pytest.mark.parametrize(("ways", "shots"), [(5, 1), (20, 5)])
def test_noise_scores_chance_so_no_query_is_among_the_shots(ways, shots):
    embeddings = Stream(0).normal(200 * 30, 50)
    found, _ = few_shot.accuracy(embeddings, [30] * 200, ways, shots, 300)
    assert found == pytest.approx(100 / ways, abs=1)


def test_two_gaussian_classes_score_what_theory_says():
    # Means 2 apart. With n shots the threshold is N(0, 1/2n), so accuracy is Φ(1/√(1 + 1/2n)).
    embeddings = torch.tensor([-1.0, 1.0]).view(2, 1, 1) + Stream(0).normal(2, 3000, 1)
    expected = 100 * torch.special.ndtr(torch.tensor(1 / 1.05**0.5)).item()
    found, _ = few_shot.accuracy(embeddings.view(-1, 1), [3000] * 2, 2, 10, 500)
    assert found == pytest.approx(expected, abs=1.5)


def test_the_interval_is_that_of_the_mean_over_tasks(monkeypatch):
    # Two of three classes coincide. A task of those two scores 50, and any other 100.
    embeddings = torch.tensor([0.0, 0, 1]).repeat_interleave(4).unsqueeze(1)
    mean, half_width = few_shot.accuracy(embeddings, [4] * 3, 2, 1, 120)
    hard = round(120 * (100 - float(mean)) / 50)
    assert 0 < hard < 120
    assert half_width == pytest.approx(1.96 * stats.sem([50] * hard + [100] * (120 - hard)))
    monkeypatch.setattr(few_shot, "VALUES_AT_ONCE", 50)
    assert few_shot.accuracy(embeddings, [4] * 3, 2, 1, 120) == (mean, half_width)

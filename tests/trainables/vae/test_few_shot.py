import pytest
import torch

from trainables.vae import few_shot
from trainables.vae.streams import Stream


def test_separate_classes_are_always_told_apart():
    embeddings = 100 * torch.eye(25).unsqueeze(1) + Stream(0).normal(25, 20, 25)
    names = ["acc_5w1s", "acc_5w5s", "acc_20w1s", "acc_20w5s"]
    assert few_shot.accuracies(embeddings, tasks=60) == dict.fromkeys(names, 100)


@pytest.mark.parametrize(("ways", "shots"), [(5, 1), (20, 5)])
def test_noise_scores_chance_so_no_query_is_among_the_shots(ways, shots):
    embeddings = Stream(0).normal(200, 30, 50)
    assert few_shot.accuracy(embeddings, ways, shots, 300) == pytest.approx(100 / ways, abs=1)


def test_two_gaussian_classes_score_what_theory_says():
    # Means 2 apart. With n shots the threshold is N(0, 1/2n), so accuracy is Φ(1/√(1 + 1/2n)).
    embeddings = torch.tensor([-1.0, 1.0]).view(2, 1, 1) + Stream(0).normal(2, 3000, 1)
    expected = 100 * torch.special.ndtr(torch.tensor(1 / 1.05**0.5)).item()
    assert few_shot.accuracy(embeddings, 2, 10, 500) == pytest.approx(expected, abs=1.5)

"""The verdicts of docs/reproduction.md, against scipy and against results made to order."""

import pandas as pd
import pytest
from scipy import stats

from benchmarks import vae_study


def runs_with(**above_favourite):
    """Three seeds for each prior, whose NLL exceeds that of pseudo-inputs by these amounts."""
    cell = {"dataset": "omniglot", "network": "dense", "trainable": "vae", "beta": 1.0}
    cell |= {"precision": "float32", "code_hash": "abc"}
    rows = [
        cell | {"prior": prior, "seed": seed, "test_nll": 100 + 5 * seed + gap}
        for prior, gaps in ({"pseudo_inputs": [0, 0, 0]} | above_favourite).items()
        for seed, gap in enumerate(gaps)
    ]
    runs = pd.DataFrame(rows)
    roles = dict.fromkeys([*vae_study.KEYS, "precision"], "parameter") | {"test_nll": "metric"}
    runs.attrs["sweeper"] = {"roles": roles, "directions": {"test_nll": "min"}}
    return runs


WORSE, BETTER, UNCLEAR = [1.0, 1.1, 0.9], [-1.0, -1.1, -0.9], [0.1, 1.0, 2.0]


@pytest.mark.parametrize(
    ("mog", "vamp", "verdict"),
    [
        (WORSE, WORSE, "Holds"),
        (WORSE, UNCLEAR, "Holds in part"),
        (WORSE, [1.0], "Holds in part"),
        (UNCLEAR, UNCLEAR, "Not shown"),
        (WORSE, BETTER, "Contradicted"),
    ],
)
def test_a_verdict_follows_from_the_tests(mog, vamp, verdict):
    claim = vae_study.claim(runs_with(mog=mog, vamp=vamp), ["test_nll"], "prior", "pseudo_inputs")
    assert claim.verdict.strip().startswith(f"{verdict}.")


def test_a_claim_rests_on_scipys_paired_tests_of_the_committed_results():
    runs = vae_study.stored().query("dataset == 'omniglot' and network == 'dense' and beta == 1")
    alike = runs.query("code_hash == '1ee84b36754f'")
    nll = alike.pivot(index="seed", columns="prior", values="test_nll")
    page = vae_study.claim(runs, ["test_nll"], "prior", "pseudo_inputs").tests
    for rival in ("mog", "vamp"):
        pairs = nll[["pseudo_inputs", rival]].dropna()
        test = stats.ttest_rel(pairs["pseudo_inputs"], pairs[rival])
        low, high = test.confidence_interval()
        numbers = f"{(low + high) / 2:.2f} | {low:.2f} to {high:.2f} | {test.pvalue:.3f}"
        assert f"| 1ee84b36754f | {rival} | test_nll | {len(pairs)} | {numbers} |" in page


def test_a_published_cell_has_one_precision_and_one_version_of_the_code():
    runs = vae_study.stored()
    cells = vae_study.largest_groups(runs).groupby(vae_study.KEYS, observed=True)
    assert (cells[vae_study.ORIGIN].nunique() == 1).all(axis=None)
    assert cells.ngroups == runs.groupby(vae_study.KEYS, observed=True).ngroups


def test_every_published_likelihood_rests_on_the_papers_5000_samples():
    for runs in (vae_study.study(), pd.read_csv(vae_study.RESULTS)):
        assert set(runs.query("beta == 1")["iwae_samples"]) == {5000}


def test_a_plot_marks_each_row_with_its_own_published_figure():
    runs = vae_study.largest_groups(vae_study.stored().query("dataset == 'omniglot' and beta == 1"))
    (axes,) = vae_study.seeds_beside_the_paper(runs, "test_nll").axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    marks = {names[round(row)]: nll for nll, row in axes.collections[-1].get_offsets()}
    assert marks["Dense, VAE, Standard"] == 108.20
    assert marks["Dense, VAE, VampPrior"] == 106.99
    assert marks["Dense, MAML-VAE, Standard"] == 108.57

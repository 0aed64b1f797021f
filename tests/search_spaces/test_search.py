import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeper
from search_spaces import SpecError, load_spec
from search_spaces.overrides import override
from search_spaces.search import Range
from sweeper import api

SPEC = """\
trainable: [vae, maml_vae]
grid: {prior: [standard, mog]}
seeds: [0, 1]
search:
  space:
    inner_lr: {log_uniform: [1e-3, 1e-1]}
    components: {int: [8, 64]}
  minimize: val_neg_elbo
  budget: 20
  confirm_seeds: [5, 6]
"""


@pytest.fixture
def write(tmp_path):
    def write(old="", new=""):
        (tmp_path / "spec.yaml").write_text(SPEC.replace(old, new, 1))
        return tmp_path / "spec.yaml"

    return write


def test_each_cell_tunes_what_applies_to_it(write, tmp_path):
    with api.planned(write()) as plan:
        tuned = [config.tuned for config in plan.configurations]
    assert tuned == [(), ("components",), ("inner_lr",), ("inner_lr", "components")]
    assert sweeper.plan(write(), tmp_path / "out")["runs"] == 3 * 20 + 4 * 2


def test_a_grid_axis_may_apply_under_one_choice_only(tmp_path):
    space = {"prior": {"choice": ["standard", "mog"]}}
    search = {"space": space, "minimize": "val_loss", "budget": 2}
    spec = {"trainable": "vae", "grid": {"components": [5, 9]}, "search": search}
    assert sweeper.plan(spec, tmp_path)["configs"] == 2


def test_set_takes_a_parameter_out_of_the_search(write):
    narrowed = override(load_spec(write()), {"inner_lr": 0.1})
    assert list(narrowed.search.space) == ["components"]
    assert override(narrowed, {"components": 5}).search is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "budgets", r":9: unknown key 'search.budgets'; did you mean 'budget'"),
        ("log_uniform", "loguniform", r":6: .*did you mean 'log_uniform'"),
        ("inner_lr", "inner_rl", r":6: .*did you mean 'inner_lr'"),
        ("{int: [8, 64]}", "[8, 64]", r":7: .*write it as"),
        ("[8, 64]", "[64, 8]", r":7: .*low below high"),
        ("[8, 64]", "[0, 64]", r":7: components is 0: .*greater than or equal to 1"),
        ("[8, 64]", "[8, 6.5]", r":7: .*valid integer"),
        ("int: [8, 64]", "choice: [8, 8]", r":7: .*twice"),
        ("1e-3", "0", r":6: .*above 0"),
        ("components", "prior", r":2: prior is in both grid and search.space"),
        ("components", "seed", r":7: seed is not a parameter"),
        ("components", "pseudo_dim", r":7: pseudo_dim applies to none"),
        ("[5, 6]", "[5, 1]", r":10: seed 1 is in seeds too"),
        ("[5, 6]", "[5, 5]", r":10: duplicate 5"),
        ("20", "2001", r":9: .*less than or equal to 2000"),
        ("val_neg_elbo", "test_nll", r":8: test_nll is a test metric"),
        ("val_neg_elbo", "val_elbo", r":8: .*did you mean 'val_neg_elbo'"),
        ("val_neg_elbo", "val_acc_5w1s", r":8: val_acc_5w1s is declared as a metric to maximize"),
        ("  minimize: val_neg_elbo\n", "", r":4: search: name the objective"),
        ("  budget", "  prune: {factor: 2}\n  budget", r":9: the key 'search.prune.grace' is miss"),
    ],
)
def test_a_mistake_is_told_with_its_line(write, tmp_path, old, new, message):
    with pytest.raises(SpecError, match=message):
        sweeper.plan(write(old, new), tmp_path / "out")


def test_a_user_may_insist_on_a_test_metric(write, tmp_path):
    insisting = write("val_neg_elbo", "test_nll\n  allow_test: true")
    assert sweeper.plan(insisting, tmp_path / "out")["configs"] == 4


@settings(derandomize=True)
@given(st.floats(1e-9, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1), st.booleans())
def test_rounding_stays_in_range_and_close(low, growth, share, log):
    high = low * (1 + growth)
    value = min(high, low + share * (high - low))
    rounded = Range(**{"log_uniform" if log else "uniform": [low, high]}).rounded(value)
    assert low <= rounded <= high
    assert abs(rounded - value) <= 0.006 * (min(value, high - low) if log else high - low)

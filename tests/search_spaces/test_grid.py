import hashlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from search_spaces import SpecError, expand, load_spec, run_id
from trainables.declaration import Declaration

SCHEMAS = {"vae": Declaration("vae"), "maml_vae": Declaration("maml_vae"), "f": Declaration(len)}


def configs(**content):
    spec = load_spec(content)
    return expand(spec, {name: SCHEMAS[name] for name in spec.trainable})


def keys(**content):
    return [config.key for config in configs(**content)]


def test_run_ids_are_fixed_for_good():
    (config,) = configs(trainable="vae", params={"lr": 1e-3, "beta": 2.0, "prior": "standard"})
    text = '["vae",{"beta":2,"lr":0.001}]#10'
    assert run_id(config.key, 10) == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_equal_values_give_equal_ids_and_others_do_not():
    one = keys(trainable="f", params={"a": 1, "b": {"x": [2.0], "y": 0}})
    assert one == keys(trainable="f", params={"b": {"y": -0.0, "x": [2]}, "a": 1.0})
    assert len(set(keys(trainable="f", grid={"a": [1, True, "1", [1], None]}))) == 5


def test_a_new_parameter_with_a_default_orphans_no_run():
    class Old(BaseModel):
        a: int = 1

    class New(Old):
        b: float = 0.5

    spec = load_spec({"trainable": "t", "grid": {"a": [1, 2]}})
    old, new = (expand(spec, {"t": Declaration(type("T", (), {"Config": c}))}) for c in (Old, New))
    assert [config.key for config in old] == [config.key for config in new]
    assert new[0].params == {"a": 1, "b": 0.5}


def test_inapplicable_parameters_are_dropped_and_make_no_duplicates():
    grid = {"prior": ["standard", "mog"], "components": [10, 20], "inner_lr": [0.1, 0.2]}
    found = configs(trainable=["vae", "maml_vae"], grid=grid)
    assert len(found) == (1 + 2) * (1 + 2)
    for config in found:
        assert ("inner_lr" in config.params) == (config.trainable == "maml_vae")
        assert ("components" in config.params) == (config.params["prior"] == "mog")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params:\n  latent_dims: 8", r":3: 'latent_dims' is not .* did you mean 'latent_dim'"),
        ("params:\n  inner_lr: 0.1", r":3: 'inner_lr' is not a parameter of vae"),
        ("params:\n  components: 3", r":3: components applies to none"),
        ("grid:\n  prior:\n  - mog\n  - vmap", r":5: prior is 'vmap'.*did you mean 'vamp'"),
        ("params:\n  max_epochs: 2.5", r":3: max_epochs is 2.5"),
        ("params:\n  beta: true", r":3: beta is True: vae needs a number"),
        ("params:\n  batch_size: 99999", r":3: batch_size is 99999, but omniglot has"),
        ("exclude:\n- {betta: 1}", r":3: 'betta' is not .* did you mean 'beta'"),
        ("include:\n- lr: -1", r":3: lr is -1"),
        ("exclude: [{beta: 1}]", r":2: every configuration is excluded"),
    ],
)
def test_parameter_mistakes_are_told_with_their_line(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(f"trainable: vae\n{text}")
    with pytest.raises(SpecError, match=message):
        expand(load_spec(tmp_path / "s.yaml"), {"vae": SCHEMAS["vae"]})


def test_include_adds_single_configurations_even_if_excluded():
    grid = {"a": [1, 2], "lr": [0.1]}
    include = [{"a": 2, "b": 5}, {"a": 1}]
    found = configs(trainable="f", grid=grid, exclude=[{"a": 2}], include=include)
    assert [config.params for config in found] == [{"a": 1, "lr": 0.1}, {"a": 2, "lr": 0.1, "b": 5}]


def test_exclude_can_rule_out_what_would_not_validate():
    grid = {"dataset": ["digits", "omniglot"], "batch_size": [100, 5000]}
    exclude = [{"dataset": "digits", "batch_size": 5000}]
    assert len(configs(trainable="vae", grid=grid, exclude=exclude)) == 3


def test_an_exclude_that_matches_nothing_is_pointed_out():
    with pytest.warns(UserWarning, match="matches nothing"):
        assert len(configs(trainable="f", grid={"a": [1, 2]}, exclude=[{"a": 3}])) == 2


@pytest.mark.filterwarnings("ignore:.*matches nothing")
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sets(st.integers(0, 4), min_size=1), min_size=2, max_size=4), st.integers(0, 4))
def test_expansion_is_the_product_less_the_excluded(axes, banned):
    grid = {f"p{i}": [*sorted(axis), 9] for i, axis in enumerate(axes)}
    found = configs(trainable="f", grid=grid, exclude=[{"p0": banned, "p1": [0, 1]}])
    expected = [v for v in itertools.product(*grid.values()) if v[0] != banned or v[1] > 1]
    assert [tuple(config.params.values()) for config in found] == expected

from pathlib import Path

import numpy as np
import pytest

from search_spaces import Spec, SpecError, load_spec, presets, yaml_reader
from search_spaces.overrides import override

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def load(tmp_path, text):
    path = tmp_path / "spec.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_spec(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trainable: vae\ngird: {a: [1]}", r"spec.yaml:2: unknown key 'gird'; did you mean 'grid'"),
        ("trainabel: vae", r":1: unknown key 'trainabel'; did you mean 'trainable'"),
        ("trainable: vae\nresources:\n  gpus: 1", r":3: .*'resources.gpus'; did you mean 'gpu'"),
        ("seeds: 3", r"'trainable' is missing"),
        ("trainable: vae\nseeds: [1, two]", r":2: seeds is 'two': .*integer"),
        ("trainable: vae\nseeds: 0", r":2: .*count of seeds"),
        ("trainable: vae\nseeds: [-1]", r":2: seeds is -1"),
        ("trainable: vae\nseeds:\n- 1\n- 2\n- 1", r":5: duplicate 1 in seeds"),
        ("trainable: vae\ngrid:\n  lr: [1e-3, 0.001]", r":3: duplicate 0.001 in lr"),
        ("trainable: vae\ngrid:\n  a: [1]\n  a: [2]", r":4: duplicate key 'a', first .*:3"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 1, y: 2}", r":2: duplicate key 'y'"),
        ("a: 1\nb: {<<: 3}", r":2: .*mapping for merging"),
        ("trainable: vae\ngrid:\n  a: []", r":3: the axis a is empty"),
        ("trainable: vae\ngrid:\n  a: 1, 2", r":3: grid.a is '1, 2': .*list"),
        ("trainable: vae\nparams: {a: 1}\ngrid: {a: [2]}", r":3: a is in both"),
        ("trainable: vae\ngrid: {seed: [1]}", r":2: .*top-level key `seeds`"),
        ("trainable: vae\nparams: {a: .nan}", r":2: a: NaN"),
        ("trainable: vae\nparams:\n  a: 0,5", r":3: '0,5' would be text"),
        ("trainable: vae\nparams:\n  a: None", r":3: .*write null"),
        ("trainable: vae\nparams:\n\ta: 1", r":3: .*not tabs"),
        ("name:\xa0x\ntrainable: vae", r":2: .*no-break space"),
        ("trainable: vae\nresources: {gpu: 1.5}", r":2: .*whole number"),
        ("trainable: vae\nshared: [/data]", r":2: .*is absolute"),
        ("trainable: vae\nshared: [a/../..]", r":2: .*workdir: project"),
        ("trainable: vae\nshared: [.]", r":2: .*workdir: project"),
        ("trainable: vae\nshared: ['data/*']", r":2: .*no plain path"),
        ("trainable: vae\nworkdir: here", r":2: workdir is 'here': .*'run' or 'project'"),
        ("trainable: vae\nexclude: [{}]", r":2: an empty exclude"),
        ("trainable: !!python/name:os.system x", r":1: the tag .* is not allowed"),
        ("trainable: vae\n---\ntrainable: vae", r":3: a second YAML document"),
        ("", r"a spec is a mapping"),
        (b"name: caf\xe9\ntrainable: vae", r"UTF-8"),
        (BOMB, r"more than 200,000 values"),
        ("a: &a [*a]", r"alias that contains itself"),
        ("a: " + "[" * 5000, r"nested deeper than 20"),
        ("#" * 1_000_001, r"at most 1,000,000 bytes"),
        (
            "trainable: vae\ngrid:\n" + "".join(f"  a{i}: {TEN}\n" for i in range(30)),
            r":2: the grid has 1(,000){10} runs, and the limit is 1,000,000",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
@pytest.mark.slow
def test_a_mistake_is_told_with_its_line(tmp_path, text, message):
    with pytest.raises(SpecError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_read_like_clean_ones(tmp_path, encoding):
    text = "trainable: vae\r\nparams: {label: β, day: 2024-01-02, country: no}\r\ngrid:\r\n"
    spec = load(tmp_path, text.encode(encoding))
    assert spec.params == {"label": "β", "day": "2024-01-02", "country": "no"}
    assert (spec.name, spec.grid, spec.folder) == ("spec", {}, tmp_path)


def test_shared_folders_have_one_spelling(tmp_path):
    spec = load(tmp_path, "trainable: vae\nshared: [./data/, data/mnist, data, a/b]")
    assert (spec.shared, spec.workdir) == (["data", "a/b"], "run")
    assert load(tmp_path, "trainable: vae\nshared: data").shared == ["data"]
    assert load(tmp_path, "trainable: vae\nshared: [../data, a/../../data/b]").shared == ["../data"]
    assert load_spec({"trainable": "vae", "shared": Path("data")}).shared == ["data"]
    assert load(tmp_path, "trainable: vae\nshared:\nworkdir: project").shared == []


def test_anchors_and_merges_work():
    content, _ = yaml_reader.read("a: &base {x: 1e-3, y: 2}\nb: {<<: *base, y: 3}", "text")
    assert content["b"] == {"x": 0.001, "y": 3}
    text = "a: &a {x: 1}\nb: &b {<<: *a, x: 2, 7: 2}\nc: {<<: *a, <<: *b}\nd: {<<: [*b, *a]}"
    content, _ = yaml_reader.read(text, "text")
    assert (content["c"], content["d"]) == ({"x": 1, "7": 2}, {"x": 2, "7": 2})


def test_python_objects_give_the_same_spec_as_yaml(tmp_path):
    written = load(tmp_path, "trainable: vae\ngrid: {a: [0.5, 1.0], b: [[1, 2]]}\nseeds: 2")
    grid = {"a": np.linspace(0.5, 1, 2), "b": [(1, 2)]}
    built = load_spec(Spec(name="spec", trainable="vae", grid=grid, seeds=range(2)))
    assert built.model_dump() == written.model_dump()
    with pytest.raises(SpecError, match="cannot be stored"):
        load_spec({"trainable": "vae", "params": {"activation": np.tanh}})


def test_overrides_move_parameters_between_params_and_grid():
    content = {"trainable": "vae", "params": {"a": 1}, "grid": {"b": [1, 2]}}
    spec = load_spec(content | {"include": [{"b": 3}, {"c": 1}]})
    changed = override(spec, {"a": [5, 6], "b": 2}, seeds=[7])
    assert (changed.params, changed.grid, changed.seeds) == ({"b": 2}, {"a": [5, 6]}, [7])
    assert changed.include == [{"c": 1}]
    assert spec.params == {"a": 1}
    with pytest.raises(SpecError, match="--set a: the axis a is empty"):
        override(spec, {"a": []})


def test_presets_are_found_by_name():
    assert load_spec("quickstart").name == "quickstart"
    assert all(presets.descriptions().values())
    with pytest.raises(SpecError, match="did you mean 'quickstart'"):
        load_spec("quikstart")

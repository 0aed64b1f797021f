import subprocess
import sys

import pytest
from pydantic import ValidationError

from trainables.declaration import Declaration
from trainables.vae.config import MamlVaeConfig, VaeConfig
from trainables.vae.trainable import Vae


def test_planning_needs_no_torch():
    code = "import sys, trainables.vae.config; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("model", "config", "complaint"),
    [
        (VaeConfig, {"dataset": "digits", "batch_size": 1001}, "1000 training images"),
        (VaeConfig, {"inner_lr": 0.1}, "inner_lr"),
        (VaeConfig, {"beta": float("inf")}, "finite"),
        (MamlVaeConfig, {"support_size": 6}, "as few as 20 drawings"),
        (MamlVaeConfig, {"dataset": "digits", "tasks_per_step": 51}, "50 training tasks"),
    ],
)
def test_what_cannot_work_is_refused(model, config, complaint):
    with pytest.raises(ValidationError, match=complaint):
        model(**config)


@pytest.mark.slow
def test_inapplicable_parameters_have_no_effect(each_prior):
    others = {"components": 9, "pseudo_dim": 9, "pseudo_std": 0.9, "pseudo_centres": "fixed"}
    others |= {"hidden_dim": 9, "channels": 3, "image_size": 4, "ink": "dark", "min_class_size": 99}
    others |= {"data_digest": "0" * 12, "network_options": {"a": 1}, "prior_options": {"a": 1}}
    others |= {
        "mog_init_std": 0.1,
        "colour": True,
        "adapt_lr": 1,
        "adapt_steps": 2,
        "adapt_images": 2,
        "binarization": "bernoulli",
        "adapt": "decoder",
        "data_shape": "3",
        "likelihood_options": {"a": 1},
        "mixture_weights": "learnt",
        "pseudo_layers": 2,
        "pseudo_width": 9,
    }
    if "pseudo_centres" in each_prior:
        others["pseudo_centres"] = "learnt"
    before = Vae(each_prior, 0).step()
    idle = {name for name in others if Vae(each_prior | {name: others[name]}, 0).step() == before}
    assert idle == VaeConfig(**each_prior).inapplicable()


def test_where_the_papers_inner_step_overshoots_the_default_is_a_value_of_its_own():
    declaration = Declaration("maml_vae")
    assert declaration.defaults["inner_lr"] == declaration.resolve({})["inner_lr"] == 0.05
    assert declaration.resolve({"network": "conv"})["inner_lr"] == 0.002
    assert declaration.resolve({"likelihood": "gaussian"})["inner_lr"] == 0.002
    assert declaration.resolve({"warmup_epochs": 0})["inner_lr"] == 0.002
    assert declaration.resolve({"network": "conv", "inner_lr": 0.05})["inner_lr"] == 0.05

import subprocess
import sys

import pytest
from pydantic import ValidationError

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


def test_inapplicable_parameters_have_no_effect(each_prior):
    others = {"components": 9, "pseudo_dim": 9, "pseudo_std": 0.9, "pseudo_centres": "fixed"}
    others |= {"hidden_dim": 9, "channels": 3, "image_size": 4, "ink": "dark", "min_class_size": 99}
    others |= {"data_digest": "0" * 12, "network_options": {"a": 1}, "prior_options": {"a": 1}}
    others |= {"mog_init_std": 0.1}
    if "pseudo_centres" in each_prior:
        others["pseudo_centres"] = "learnt"
    before = Vae(each_prior, 0).step()
    idle = {name for name in others if Vae(each_prior | {name: others[name]}, 0).step() == before}
    assert idle == VaeConfig(**each_prior).inapplicable()

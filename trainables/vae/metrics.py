"""The VAEs' metrics: which way is better, their labels, and where they do not compare."""

FEW_SHOT_SETTINGS = ((5, 1), (5, 5), (20, 1), (20, 5))  # (ways, shots)

_IN_NATS = {"loss": "loss", "neg_elbo": "−ELBO", "nll": "NLL"}
_IN_NATS |= {"nll_adapted": "NLL, adapted", "nll_unadapted": "NLL, unadapted"}
_IN_NATS |= {"distortion": "distortion", "rate": "rate", "bits_per_dim": "bits per dimension"}
_ACCURACIES = {f"acc_{n}w{k}s": f"{n}-way {k}-shot (%)" for n, k in FEW_SHOT_SETTINGS}
_TEXTS = _IN_NATS | _ACCURACIES
for _name, _text in _ACCURACIES.items():
    _TEXTS |= {f"{_name}_pixels": f"{_text}, raw pixels", f"{_name}_ci": f"{_text}, ± over tasks"}
# Nats depend on which images are scored, and on what counts as an image.
_DATA = ["dataset", "min_class_size"]
_IMAGES = [*_DATA, "image_size", "data_shape", "ink", "binarization", "likelihood", "colour"]
# Under MAML they are also conditional on the support images.
_CONDITIONAL = [*_IMAGES, "trainable", "support_size"]


def _incomparable(split: str) -> dict[str, list[str]]:
    samples = ["iwae_samples", *["val_iwae_samples"] * (split == "val")]
    across = dict.fromkeys(("neg_elbo", "distortion", "rate"), _CONDITIONAL) | {
        "loss": [*_CONDITIONAL, "beta"],
        "nll": [*_CONDITIONAL, *samples],
        "bits_per_dim": [*_CONDITIONAL, *samples],
        "nll_unadapted": [*_IMAGES, *samples],
        "nll_adapted": [*_IMAGES, *samples, "support_size", "adapt_images"],
    }
    across |= dict.fromkeys(_ACCURACIES, _DATA)
    return {f"{split}_{name}": parameters for name, parameters in across.items()}


DIRECTIONS = {"train_loss": "min"}
INCOMPARABLE = {"train_loss": [*_CONDITIONAL, "beta", "train_ways"]}
LABELS = {"trainable": "Model", "vae": "VAE", "maml_vae": "MAML-VAE", "beta": "β"}
LABELS |= {"standard": "Standard", "mog": "MoG", "vamp": "VampPrior"}
LABELS |= {"pseudo_inputs": "Pseudo-inputs", "conv": "Convolutional"}
LABELS |= {"measured": "ours", "vae_paper": "paper"}
LABELS |= {n: n.title() for n in ("dataset", "prior", "network", "dense")}
LABELS |= {name: name.title() for name in ("omniglot", "quickdraw", "digits")}
for _split in ("val", "test"):
    DIRECTIONS |= {f"{_split}_{name}": "min" for name in _IN_NATS if name != "rate"}
    DIRECTIONS |= {f"{_split}_{name}": "max" for name in _ACCURACIES}
    INCOMPARABLE |= _incomparable(_split)
LABELS |= {f"test_{name}": text[0].upper() + text[1:] for name, text in _TEXTS.items()}
LABELS |= {f"val_{name}": f"Validation {text}" for name, text in _TEXTS.items()}

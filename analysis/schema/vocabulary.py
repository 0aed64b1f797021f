"""What the name of a column, or the look of its values, suggests that it holds."""

import re
from enum import Enum, auto

import numpy as np
import pandas as pd


class Kind(Enum):
    """What a column looks like. The table's layout has the last word: see `guessing`."""

    TIME = auto()  # when a run started, or how long it took
    RECORD = auto()  # an id, host, user or note, or a count of the repeats
    NAME = auto()  # a name or a path, which may be a run's or a configuration's
    PROGRESS = auto()  # an epoch, step or episode
    MEASURE = auto()
    SETTING = auto()
    UNKNOWN = auto()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SEED_NAMES = ("seed", "random_seed", "random_state", "manual_seed", "rng_seed", "seed_everything")
REPEAT_NAMES = _words("run rep repeat repetition replicate replication trial resample")
# These may count repeats, or be a parameter.
COUNTER_NAMES = _words("iteration iter itr fold split subfolder")
DATASET_NAMES = _words("dataset dataset_name data task env environment game problem benchmark")

_SUMMARY = (
    r"(?i)\W*(mean|avg|average|median|min(imum)?|max(imum)?|sum|(grand |sub)?total|overall|variance"
    r"|sd|sem|std(ev)?|(st(andar)?d|st)\W+(dev(iation)?|err(or)?))\W*"
)
_TIME = re.compile(
    r"(.*_)?(timestamp|datetime|date)(_.*)?|(start|end|creation|relative|wall)_time"
    r"|(created|updated|started|finished|ended)(_at)?|duration|elapsed|runtime"
)
_RECORD = re.compile(
    r"(.*_)?(seed|uuid|url|uri|hash|commit|hostname|pid|port)|(.*_)?(run|trial|job|sweep)_id"
    r"|id|number|index|unnamed_\d+|experiment_id|host|node|user|notes?|comments?|remarks?"
    r"|description|tags|sweep|source_(name|type)|gpu(_id|_count|_type)?|device|local_rank|random_state"
)
_NAME = re.compile(
    r"((run|exp|experiment|job|trial|save|display)_)?name|exp|experiment|group|tag|job_type"
    r"|(.*_)?(log|out|work)?(dir|directory|path|file|filename)|checkpoint|ckpt"
)
_PROGRESS = re.compile(r"epoch|episode|update|((global|env|time|train)_?)?step")
_LOGGED = re.compile(r"(train|val|eval|test|charts|rollout)/|lr-[A-Z]")  # as trainers name values
_INTERNAL = re.compile(r"_(?!step$)|tags\.|system[/_]|hydra\.")
_OUTCOMES = _words("best final last current mean avg average median std learned")
_SPLITS = _words("train training val valid validation dev test eval")
_MEASURES = _words(
    "acc accuracy loss err error score metric value values result objective reward return returns "
    "regret success solved converged f1 auc auroc auprc ap map precision recall iou miou dice "
    "bleu rouge wer cer em ppl perplexity nll ll likelihood elbo kl bpd mse rmse mae mape smse "
    "r2 ece brier fid psnr ssim ndcg mrr top1 top5 correct norm gap seconds latency "
    "throughput memory flops"
)
_NEVER_MEASURED = _words("lr learning wd decay momentum dropout batch bs")
_SETTINGS = _NEVER_MEASURED | _words(
    "size width depth layers hidden dim dims units heads channels alpha beta gamma lambda eps "
    "epsilon tau temperature temp rank k shots epochs warmup clip weight scale coef smoothing "
    "ratio frac fraction probability noise estimators neighbors method model algorithm algo arch "
    "architecture optimizer optimiser scheduler activation agent variant version config dataset "
    "task env"
)
_TIMESTAMP = r"\d{4}[-/]\d\d[-/]\d\d([T _]\d\d.*)?|\d\d?[./]\d\d?[./]\d{2,4},? \d\d?:\d\d.*"
_DURATION = r"(\d+([.,]\d+)? ?(ms|s|sec|min|m|h|d) ?)+|(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?"
_IDENTIFIER = r"[0-9a-f-]{12,}|[a-z]+-[a-z]+-\d+"  # a hash, or a name that W&B or MLflow made up
_PATH = r"(\.{0,2}/|~/|[A-Za-z]:[\\/]|\w+://).*"


def plain_name(name: str) -> str:
    """Return the last part of a dotted name in snake case: "start_time" for "run.Start Time"."""
    leaf = re.split(r"[./]", re.sub(r"^(params|user_attrs)_", "", name))[-1]
    return "_".join(_split(leaf))


def _split(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).casefold())


def kind_of_name(name: str) -> Kind:
    """Return what a column of this name usually holds."""
    plain, words = plain_name(name), _split(name)
    if _TIME.fullmatch(plain):
        return Kind.TIME
    if _RECORD.fullmatch(plain) or plain in REPEAT_NAMES or _INTERNAL.match(name):
        return Kind.RECORD
    if _NAME.fullmatch(plain):
        of_setting = plain == "name" and _SETTINGS.intersection(words)  # as in model.name
        return Kind.SETTING if of_setting else Kind.NAME
    if _PROGRESS.fullmatch(plain):
        return Kind.PROGRESS
    if _OUTCOMES.intersection(words[:1] + words[-1:]) or _LOGGED.match(name):
        return Kind.MEASURE
    for word in reversed(words):  # The last word is the noun: a loss_weight is a weight.
        if word in _MEASURES or (word == "time" and "time-" not in name.lower()):
            return Kind.MEASURE
        if word in _SETTINGS or word in COUNTER_NAMES:
            return Kind.SETTING
    return Kind.MEASURE if _SPLITS.intersection(words) else Kind.UNKNOWN


def is_never_measured(name: str) -> bool:
    """Return whether a setting's name is one that no metric has, unlike `rank` or `alpha`."""
    return bool(_NEVER_MEASURED.intersection(_split(name)))


def kind_of_text(values: pd.Series) -> Kind:
    """Return what a sample of a column's values looks like, or `Kind.UNKNOWN`."""
    for pattern, kind in (
        (_TIMESTAMP, Kind.TIME),
        (f"{_DURATION}|{_IDENTIFIER}", Kind.RECORD),
        (_PATH, Kind.NAME),
    ):
        if len(values) and all(re.fullmatch(pattern, str(value)) for value in values):
            return kind
    return Kind.UNKNOWN


def names_summary(text: str) -> bool:
    """Return whether a row with this label holds a statistic of others, as "Std. dev." does."""
    return bool(re.fullmatch(_SUMMARY, text))


def are_round(numbers: np.ndarray) -> bool:
    """Return whether these are whole, or have two significant digits at most."""
    return all(number % 1 == 0 or float(f"{number:.2g}") == number for number in numbers.tolist())


def look_chosen(numbers: np.ndarray) -> bool:
    """Return whether these look like a grid's values: 0.1, 0.01, 0.003 or 16, 32, 64."""
    sizes = np.abs(numbers[numbers != 0])
    if len(sizes) < 2 or not np.isfinite(sizes).all():
        return False
    one_digit = all(float(f"{size:.1g}") == size for size in sizes.tolist())
    doubling = sizes.max() >= 16 and not (np.log2(sizes) % 1).any()
    return doubling or (one_digit and sizes.max() >= 10 * sizes.min())

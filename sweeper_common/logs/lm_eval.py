"""The results of lm-evaluation-harness, as metrics such as `hellaswag/acc_norm`."""

from collections.abc import Sequence
from pathlib import Path

from sweeper_common.logs.log import Format, Log, chained, usable
from sweeper_common.logs.text import json_value, text_of

_SETTINGS = ("model_args", "limit", "gen_kwargs")


def read(path: Path) -> Log:
    """Return each task's scores, without their standard errors, which are over the test items."""
    whole = json_value(text_of(path))
    if not isinstance(whole, dict):
        return Log().cut_short("it is not JSON") if path.name.startswith("results_") else Log()
    log, values = Log(), usable(whole)
    for key, value in usable(whole.get("results")).items():
        is_score = "," in key and "_stderr" not in key and "/sample_count/" not in key
        if is_score and isinstance(value, int | float):
            # A key is "metric,filter". Commas separate names on the command line.
            log.final[key.removesuffix(",none").replace(",", "/")] = value
    if log.final:
        config = whole.get("config")
        config = config if isinstance(config, dict) else {}
        log.settings = {"model": values.get("model_name") or config.get("model")}
        log.settings |= {name: config.get(name) for name in _SETTINGS}
        log.settings |= {"seed": config.get("fewshot_seed", config.get("random_seed"))}
        log.settings |= usable(whole.get("n-shot"), "n-shot/")
    return log


def _evaluations(logs: Sequence[Log]) -> list[Log]:
    """Files add up to one run while they have the same settings and different tasks."""
    runs: list[Log] = []
    for log in logs:
        for index, run in enumerate(runs):
            agree = all(run.settings.get(n, value) == value for n, value in log.settings.items())
            if agree and not run.metrics & log.metrics:
                runs[index] = chained([run, log])
                break
        else:
            runs.append(log)
    return runs


_TIME = r"\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(\.\d+)?"
TOOL = "lm-evaluation-harness"
FORMATS = [Format("lm_eval", rf"[^/]*_{_TIME}\.json", read, runs=_evaluations, tool=TOOL)]

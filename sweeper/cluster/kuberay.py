"""Write a sweep as a KubeRay RayJob, for an image that holds Sweeper and the spec's folder."""

import copy
import io
import os
import shlex
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from analysis.record.folder import Location
from sweeper.cluster import ray_jobs
from sweeper.cluster.job import STOP_SECONDS, Machines, Submission
from sweeper.gpus.cards import OWN_CARDS_VARIABLE
from sweeper.project import provenance
from sweeper_common.errors import InputError

PROJECT = Path("/project")  # The Dockerfile puts the spec's folder here.
_HEAD = {"cpu": "2", "memory": "8Gi"}
_PARTS = ("job", "pods", "head", "workers")


def manifest(
    submission: Submission,
    machines: Machines,
    image: str,
    secret: str | None,
    volume: str | None,
    merge: Location | None,
) -> str:
    """Return the RayJob as YAML.

    `secret` names a Secret to take variables from, and `volume` is a claim as NAME:/path.
    `merge` is a YAML file of additions.
    Raises `InputError` if the results would not outlive the pods, or the image lacks the spec.
    """
    claim, _, mount = (volume or "").partition(":")
    if volume and not (claim and mount.startswith("/")):
        raise InputError(f"--volume takes CLAIM:/path, not {volume!r}")
    if (local := submission.folder.local) and not (volume and local.is_relative_to(mount)):
        raise InputError(
            f"{local} would vanish with the pods: let --out be a URI, or a folder in a --volume"
        )
    file, project = submission.spec, submission.plan.project.folder
    if isinstance(file, Path) and not Path(os.path.abspath(file)).is_relative_to(project):
        raise InputError(
            f"the image holds only {project}: move {file.name} there, less its `folder`"
        )
    variables, added = submission.variables(), _additions(merge) if merge else {}

    def pod(name: str, limits: dict[str, str], group: str) -> Any:
        cards = ",".join(map(str, range(int(limits.get("nvidia.com/gpu", 0)))))
        env = variables | ({OWN_CARDS_VARIABLE: cards} if cards else {})
        container: dict[str, Any] = {
            "name": name,
            "image": image,
            "env": [{"name": key, "value": value} for key, value in env.items()],
            "resources": {"requests": dict(limits), "limits": dict(limits)},
            # Deleting a RayJob stops the job and deletes its pods at once. Let it save first.
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(STOP_SECONDS)]}}},
        }
        spec: dict[str, Any] = {"terminationGracePeriodSeconds": 60, "containers": [container]}
        if secret:
            container["envFrom"] = [{"secretRef": {"name": secret}}]
        if volume:
            container["volumeMounts"] = [{"name": "results", "mountPath": mount}]
            spec["volumes"] = [{"name": "results", "persistentVolumeClaim": {"claimName": claim}}]
            # A new volume belongs to root. The image's user joins this group, which may write.
            spec["securityContext"] = {"fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"}
        return _merged(_merged({"spec": spec}, added.get("pods", {})), added.get(group, {}))

    limits = {"cpu": str(machines.cpus), "memory": f"{machines.memory_gb}Gi"}
    if machines.gpus:
        limits["nvidia.com/gpu"] = str(machines.gpus)
    workers = {
        "groupName": "workers",
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), machines.nodes),
        "rayStartParams": {},
        "template": pod("ray-worker", limits, "workers"),
    }
    command = ["sweeper", *submission.arguments(PROJECT), "--address", "auto", "--no-upload"]
    job = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": submission.name},
        "spec": {
            "entrypoint": "exec " + shlex.join(command),
            "metadata": ray_jobs.metadata(submission.folder),
            # A submitter pod would pass the command through a second shell.
            "submissionMode": "HTTPMode",
            "shutdownAfterJobFinishes": True,
            "ttlSecondsAfterFinished": 600,
            "rayClusterSpec": {
                "rayVersion": provenance.versions()["ray"],
                "authOptions": {"mode": "token"},
                "headGroupSpec": {
                    "rayStartParams": {"num-cpus": "0"},  # No run is placed on the head.
                    "template": pod("ray-head", _HEAD, "head"),
                },
                "workerGroupSpecs": [workers],
            },
        },
    }
    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.version = 10_000, (1, 1)  # Kubernetes reads 1.1, where bare `no` is false.
    yaml.dump(_merged(job, added.get("job", {})), text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")


def _additions(file: Location) -> dict[str, Any]:
    """Read a file of additions as Kubernetes would. Raises `InputError` or `OSError`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    try:
        added = yaml.load(Path(file))
    except YAMLError as error:
        raise InputError(f"{file} is not YAML: {error}") from error
    for part, value in added.items() if isinstance(added, dict) else [(None, None)]:
        if part not in _PARTS or not isinstance(value, dict) or value.keys() - {"metadata", "spec"}:
            raise InputError(
                f"{file} takes {', '.join(_PARTS)}, each with `metadata` or `spec`, as in "
                "`workers: {spec: {nodeSelector: {pool: gpu}}}`"
            )
    return dict(added)


def _merged(ours: Any, theirs: Any) -> Any:
    """Merge mappings, in which null deletes. In a list of them, add, or merge those of one name."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        both = ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in both.items() if value is not None}
    are_lists = isinstance(ours, list) and isinstance(theirs, list)
    if are_lists and all(isinstance(item, dict) for item in ours + theirs):
        named: dict[str, Any] = {}
        for item in ours + theirs:
            key = str(item.get("mountPath") or item.get("name") or item.get("groupName") or item)
            named[key] = _merged(named.get(key), item)
        return list(named.values())
    return copy.deepcopy(theirs)  # A shared object would be written as an alias.

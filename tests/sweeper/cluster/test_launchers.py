"""What is uploaded, and the manifests."""

import json
import os
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from analysis.record import Sweep
from search_spaces import load_spec
from sweeper import api
from sweeper.cli import app
from sweeper.cluster import ray_jobs
from sweeper.cluster.job import Submission
from sweeper.project import bundle
from tests.support import write_spec
from trainables.context import prepared

pytestmark = pytest.mark.usefixtures("project")
LABEL = 'a b; $(touch pwned) `id` "q" {{ 7 }}'
AWKWARD, PASSED_ON = f"label='{LABEL}'", f"--set=label={json.dumps(LABEL)}"


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def submit(*arguments, out="s3://bucket/x"):
    spec = write_spec(name="My $weep!\nno", trainable="toys.py:function")
    return invoke("submit", spec, "--out", out, *arguments)


def uploads():
    listed = submit("--address", "http://127.0.0.1:1", "--dry-run").splitlines()[1:]
    return {line.removeprefix("# uploads ") for line in listed}


def test_the_upload_honours_ignore_files_and_leaves_secrets_and_results_behind(project):
    files = ["keep.py", "a.bin", "b.bin", "sub/c.txt", "sub/d.txt", "data/x", ".env", "old.log"]
    files += ["env/pyvenv.cfg", "out/sweep.json", "out/runs/1.json", "../.git/HEAD"]
    for name in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("../.gitignore").write_text("*.log\n")
    Path(".gitignore").write_bytes(b"\xef\xbb\xbf*.bin\r\n!b.bin\r\n*.yaml\r\n")
    Path(".rayignore").write_text("/data/\n")
    Path("sub/.gitignore").write_text("c.txt\n")
    Path("sub/loop").symlink_to(project)
    assert uploads() == {"keep.py", "b.bin", "sub/d.txt", "toys.py", "spec.yaml"}


def test_a_spec_from_outside_its_folder_is_uploaded_into_it(project, tmp_path):
    spec = write_spec("../best.yaml", trainable="toys.py:function", folder="project")
    with api.planned(spec) as plan:
        submission = Submission(plan, Path(spec).absolute(), Sweep("out"), [])
        (staged := tmp_path / "staged").mkdir()
        command = shlex.split(ray_jobs.stage(staged, submission, "python", []))
    assert load_spec(staged / command[5]).folder == staged / "project"
    assert f" run {project}/../best.yaml " in invoke(
        "submit", spec, "--out", "o", "--slurm", "--dry-run"
    )
    with pytest.raises(ValueError, match="the image holds only"):
        invoke("submit", spec, "--out", "s3://bucket/x", "--kuberay")


def test_an_upload_past_the_limit_names_the_largest_file():
    with open("weights.pt", "wb") as file:
        file.truncate(bundle.MAX_PROJECT_BYTES + 1)
    with pytest.raises(ValueError, match=r"limit is 100 MB.*weights\.pt.*\.rayignore"):
        uploads()


@pytest.mark.slow
def test_data_past_the_limit_goes_through_the_folder_once_for_each_version(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_PROJECT_BYTES", 0)
    monkeypatch.setenv("SWEEPER_PREPARED_DIR", "")
    out = Sweep("out")
    for attempt, text in enumerate(["old", "new", "new"]):
        Path("data.txt").write_text(text)
        (into := tmp_path / str(attempt)).mkdir()
        bundle.stage(into, bundle.Contents(Path.cwd(), None, [Path("data.txt").absolute()]), out)
        assert not list(into.rglob("data.txt"))
    monkeypatch.setattr(bundle.names, "INSTALLED_IN", into)
    bundle.use_its_data(out)
    assert prepared("data.txt").is_relative_to(out.local)
    assert prepared("data.txt").read_text() == "new"
    assert len(out.names("prepared_data")) == 2
    with pytest.raises(OSError, match="--out must be shared"):
        bundle.use_its_data(Sweep("unshared"))


def test_the_rayjob_reads_as_kubernetes_reads_it():
    options = ["--set", AWKWARD, "--nodes", "3", "--gpus-per-node", "2", "--secret", "no"]
    options += ["--gpus", "1"]
    text = submit("--kuberay", "--dry-run", *options)
    job = yaml.safe_load(text)  # YAML 1.1
    assert (job["apiVersion"], job["kind"]) == ("ray.io/v1", "RayJob")
    assert job["metadata"] == {"name": "sweeper-my-weep-no"}
    command = shlex.split(job["spec"]["entrypoint"])
    assert command[:4] == ["exec", "sweeper", "run", "/project/spec.yaml"]
    assert PASSED_ON in command
    (workers,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert (workers["replicas"], container["resources"]["limits"]["nvidia.com/gpu"]) == (3, "2")
    assert {"name": "SWEEPER_CARDS", "value": "0,1"} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "no"}}]
    assert all(isinstance(variable["value"], str) for variable in container["env"])
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in text
    assert Path(submit("--kuberay", *options).strip()).read_text() == text


def test_the_pods_can_write_to_a_volume_and_outlive_a_stop():
    text = submit("--kuberay", "--dry-run", "--volume", "shared:/results", out="/results/x")
    cluster = yaml.safe_load(text)["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        _, delay = container["lifecycle"]["preStop"]["exec"]["command"]
        assert pod["securityContext"]["fsGroup"] > 0
        assert int(variables["RAY_JOB_STOP_WAIT_TIME_S"]) >= 30  # A stop takes up to 30 s.
        assert 30 <= int(delay) < pod["terminationGracePeriodSeconds"]


SITE = """
job:
  metadata: {namespace: lab, labels: {team: vision}}
  spec: {ttlSecondsAfterFinished: 60}
pods:
  spec: {imagePullSecrets: [{name: registry}]}
workers:
  spec:
    nodeSelector: {pool: gpu}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: spot, operator: Exists}]
    containers: [{name: ray-worker, env: [{name: HF_HOME, value: /cache}], lifecycle: null}]
"""


def site_manifest(text=SITE):
    Path("site.yaml").write_text(text)
    options = ["--merge", "site.yaml", "--secret", "keys", "--volume", "shared:/results"]
    return submit("--kuberay", "--dry-run", "--gpus", "1", *options)


def test_a_sites_own_settings_are_merged_into_the_rayjob():
    job = yaml.safe_load(text := site_manifest())
    assert (job["metadata"]["namespace"], job["spec"]["ttlSecondsAfterFinished"]) == ("lab", 60)
    cluster = job["spec"]["rayClusterSpec"]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    head, worker = (group["template"]["spec"] for group in groups)
    assert head["imagePullSecrets"] == worker["imagePullSecrets"] == [{"name": "registry"}]
    assert (head.get("nodeSelector"), worker["nodeSelector"]) == (None, {"pool": "gpu"})
    assert [each["key"] for each in worker["tolerations"]] == ["nvidia.com/gpu", "spot"]
    (container,) = worker["containers"]
    assert {"HF_HOME", "RAY_USAGE_STATS_ENABLED"} <= {each["name"] for each in container["env"]}
    assert "lifecycle" not in container
    assert "&id" not in text
    for wrong in ("", "namespace: lab", "pods: {nodeSelector: {a: b}}", "pods: ["):
        with pytest.raises(ValueError, match=r"site\.yaml (takes job, pods|is not YAML)"):
            site_manifest(wrong)


@pytest.mark.skipif("SWEEPER_TEST_CRD" not in os.environ, reason="needs ray.io_rayjobs.yaml")
def test_the_rayjob_is_valid_by_kuberays_own_definition():
    import jsonschema

    def closed(schema):
        """Kubernetes drops or refuses a field that the definition lacks."""
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            closed(part)
        return schema

    crd = yaml.load(Path(os.environ["SWEEPER_TEST_CRD"]).read_text(), yaml.CSafeLoader)
    (version,) = (each for each in crd["spec"]["versions"] if each["name"] == "v1")
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    for text in (submit("--kuberay", "--dry-run"), site_manifest()):
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(text.replace("tolerations", "toleration")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "choose one of"),
        (["--slurm", "--dry-run", "--time", "1m"], "at least 3m"),
        (["--slurm", "--dry-run", "--time", "240"], "needs a unit, as in 240m"),
        (["--slurm", "--dry-run", "--sbatch", "--x\nrm -r"], "takes one option"),
        (["--slurm", "--dry-run", "--cpus", "64", "--cpus-per-node", "8"], "needs 64 CPU"),
        (["--slurm", "--dry-run", "--gpus", "1", "--gpus-per-node", "0"], "larger .*-per-node$"),
        (["--slurm", "--dry-run", "--jobs", "2", "--nodes", "2"], "leave out --nodes"),
        (["--slurm", "--dry-run", "--gpus-per-node", "2"], "no run asks for one"),
        (["--kuberay", "--jobs", "2"], "only for --slurm"),
        (["--kuberay"], "would vanish with the pods"),
        (["--address", "http://me:secret@127.0.0.1:1"], "holds credentials"),
        (["--address", "127.0.0.1:1"], "an address like http"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_sent(arguments, message):
    with pytest.raises(ValueError, match=message):
        submit(*arguments, out="out")

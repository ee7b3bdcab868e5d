"""The cluster files, by schema alone: nothing here reaches a provider."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import resources

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
from botocore.validate import validate_parameters
from packaging.requirements import Requirement
from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient
from ray.scripts.scripts import start

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout_actors.cluster.autoscaler import nodes_of, possible_nodes
from rollout_actors.gpus import settle_gpus
from tests.support.cluster import ROOT

KUBERNETES = "1.35"
DOCKERFILE = (ROOT / "infra/Dockerfile").read_text()


def check_request(service, operation, **parameters):
    model = botocore.session.get_session().get_service_model(service)
    validate_parameters(parameters, model.operation_model(operation).input_shape)


def check_recipe_fits(nodes):
    config = load(read_settings([str(ROOT / "configs/reasoning_32b.yaml")]))
    generator = settle_gpus(config, "generate", nodes).generator
    assert generator.gpus * generator.max_replicas == sum(nodes) == 32
    assert generator.max_tokens == 32_000
    assert nodes[0] == 0


def test_the_aws_file_fits_rays_schema_and_ec2s(infra):
    cluster = infra("aws/cluster.yaml")
    schema = json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(cluster, schema)
    for kind in cluster["available_node_types"].values():
        check_request("ec2", "RunInstances", MinCount=1, MaxCount=1, **kind["node_config"])
    lifecycle = {"Bucket": "my-bucket", "LifecycleConfiguration": infra("aws/lifecycle.json")}
    check_request("s3", "PutBucketLifecycleConfiguration", **lifecycle)
    check_recipe_fits(nodes_of(cluster))


def test_on_aws_only_workers_are_spot_and_no_port_is_open(infra):
    cluster = infra("aws/cluster.yaml")
    head, gpu = cluster["available_node_types"].values()
    assert "InstanceMarketOptions" not in head["node_config"]
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert gpu["min_workers"] == 0
    assert cluster["auth_mode"] == "token" and "security_group" not in cluster["provider"]

    def parsed(role):
        words = shlex.split(cluster[f"{role}_start_ray_commands"][1])
        assert words[:2] == ["ray", "start"]
        return start.make_context("start", words[2:]).params  # Parses, and runs nothing.

    assert parsed("head")["dashboard_host"] == "127.0.0.1"
    assert parsed("head")["autoscaling_config"] and parsed("worker")["address"]


def test_the_head_may_pass_on_only_the_workers_role(infra):
    worker = infra("aws/cluster.yaml")["available_node_types"]["gpu"]["node_config"]
    statements = infra("aws/head-policy.json")["Statement"]
    [passed] = [s["Resource"] for s in statements if "iam:PassRole" in s["Action"]]
    assert passed.endswith(f":role/{worker['IamInstanceProfile']['Name']}")
    assert infra("aws/trust-policy.json")["Statement"][0]["Action"] == "sts:AssumeRole"


def test_a_rayjob_gets_the_same_cluster_and_retries(infra):
    job = infra("kuberay/job.yaml")["spec"]
    assert job["rayClusterSpec"] == infra("kuberay/cluster.yaml")["spec"]
    assert job["backoffLimit"] > 0 and job["activeDeadlineSeconds"] > 0
    assert job["shutdownAfterJobFinishes"] and "output=s3://" in job["entrypoint"]


def test_pods_and_access_fit_kubernetes_schemas(infra):
    job = infra("kuberay/job.yaml")["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    templates = [job["submitterPodTemplate"], *(group["template"] for group in groups)]
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}}
    access = infra("kuberay/access.yaml")
    for resource in [*access, *(pod | {"template": template} for template in templates)]:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        misspelt = {"spec": templates[0]["spec"] | {"nodeSelecter": {}}}
        kubernetes_validate.validate(pod | {"template": misspelt}, KUBERNETES, strict=True)
    accounts = {r["metadata"]["name"] for r in access if r["kind"] == "ServiceAccount"}
    assert {group["template"]["spec"]["serviceAccountName"] for group in groups} == accounts


def test_on_kuberay_only_workers_are_spot_and_no_port_is_open(infra):
    spec = infra("kuberay/cluster.yaml")["spec"]
    head, [gpu] = spec["headGroupSpec"], spec["workerGroupSpecs"]
    pods = [group["template"]["spec"] for group in (head, gpu)]
    kinds = [pod["nodeSelector"]["karpenter.sh/capacity-type"] for pod in pods]
    assert kinds == ["on-demand", "spot"]
    assert "do-not-disrupt" not in json.dumps(gpu), "it would get no SIGTERM at a spot notice"
    assert gpu["replicas"] == gpu["minReplicas"] == 0 and spec["enableInTreeAutoscaling"]
    assert spec["authOptions"]["mode"] == "token" and head["serviceType"] == "ClusterIP"
    assert not re.search("hostPort|hostNetwork|enableIngress", json.dumps(spec))
    # KubeRay refuses anything else under the second autoscaler.
    assert {pod["restartPolicy"] for pod in pods} == {"Never"}


def test_a_kuberay_head_learns_its_possible_nodes_from_its_raycluster(infra, monkeypatch):
    """Ray's own reader takes the file. Only the answer of Kubernetes' API is made up."""
    answers = {"rayclusters/rollout": infra("kuberay/cluster.yaml")}
    monkeypatch.setattr(KubernetesHttpApiClient, "get", lambda self, path: answers[path])
    monkeypatch.setenv("RAY_CLUSTER_NAME", "rollout")
    monkeypatch.setenv("RAY_CLUSTER_NAMESPACE", "rollout")
    check_recipe_fits(possible_nodes("session_that_has_no_monitor"))


def gibibytes(quantity):
    return int(quantity.removesuffix("Gi"))


def test_karpenter_has_a_node_with_room_on_its_disk_for_every_pod(infra):
    """The kubelet keeps a tenth of a disk free, and we allow 50 GiB for image and system."""
    resources = {(r["kind"], r["metadata"]["name"]): r["spec"] for r in infra("kuberay/nodes.yaml")}
    pools = [s["template"]["spec"] for (kind, _), s in resources.items() if kind == "NodePool"]
    job = infra("kuberay/job.yaml")["spec"]
    head, [gpu] = job["rayClusterSpec"]["headGroupSpec"], job["rayClusterSpec"]["workerGroupSpecs"]

    def admits(pool, pod):
        labels = {rule["key"]: rule["values"] for rule in pool["requirements"]}
        tolerated = {toleration["key"] for toleration in pod.get("tolerations", [])}
        selected = all(value in labels.get(key, []) for key, value in pod["nodeSelector"].items())
        return selected and {taint["key"] for taint in pool.get("taints", [])} <= tolerated

    for neighbours in ([head["template"], job["submitterPodTemplate"]], [gpu["template"]] * 2):
        pods = [template["spec"] for template in neighbours]
        [pool] = [pool for pool in pools if all(admits(pool, pod) for pod in pods)]
        [disk] = resources["EC2NodeClass", pool["nodeClassRef"]["name"]]["blockDeviceMappings"]
        asked = [pod["containers"][0]["resources"]["requests"]["ephemeral-storage"] for pod in pods]
        assert sum(map(gibibytes, asked)) + 50 <= 0.9 * gibibytes(disk["ebs"]["volumeSize"])
        assert min(map(gibibytes, asked)) > 20, "Karpenter's default disk must not pass"


@pytest.mark.parametrize("present", [["python3"], ["python3", "python"]])
def test_the_image_gets_the_python_that_kuberays_submitter_calls(tmp_path, present):
    (tmp_path / "ln").symlink_to(shutil.which("ln"))
    for name in present:
        (tmp_path / name).symlink_to(sys.executable)
    [step] = re.findall(r"&& (\{.*/usr/local/bin/python.*)", DOCKERFILE)
    script = f"{step.replace('/usr/local/bin', str(tmp_path))} && python -c 'print(6 * 7)'"
    assert (
        subprocess.check_output(["/bin/sh", "-c", script], env={"PATH": tmp_path})[-3:] == b"42\n"
    )


def test_the_image_gets_the_whole_package_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    copies = re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    folders = {package.partition("/")[0] for package in packages}
    needed = {*folders, "pyproject.toml", project["project"]["readme"], "configs"}
    assert set(" ".join(copies).split()) == needed
    assert "*" in ignored and {line[1:] for line in ignored if line.startswith("!")} == needed


def test_versions_agree(infra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = dict(re.findall(r"^ARG (\w+)_VERSION=(\S+)", DOCKERFILE, re.MULTILINE))
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["vllm"])
    ranges = {requirement.name.upper(): requirement.specifier for requirement in wanted}
    assert versions["RAY"] in ranges["RAY"] and versions["VLLM"] in ranges["VLLM"]
    assert infra("kuberay/cluster.yaml")["spec"]["rayVersion"] == versions["RAY"]
    texts = [path.read_text() for path in [*ROOT.glob("infra/*/*"), ROOT / "docs/cluster.md"]]
    assert set(re.findall(r"/rollout:(\S+)", "\n".join(texts))) == {project["version"]}

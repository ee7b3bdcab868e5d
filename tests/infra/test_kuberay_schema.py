"""KubeRay's schema for the fields that our files use. Any other field is an error.

No Python package has the CRDs, so the names, types, choices and required fields below are taken
from the Go types that the CRDs are generated from: ray-operator/apis/ray/v1 in ray-project/kuberay.
"""

import jsonschema
import pytest

TEXT, COUNT, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
TEXTS = {"type": "object", "additionalProperties": TEXT}
POD = {"type": "object"}  # test_clusters.py checks these against Kubernetes' own schemas.


def struct(*required, **fields):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": fields, "required": list(required)}


def resource(kind, spec):
    fixed = {"apiVersion": {"const": "ray.io/v1"}, "kind": {"const": kind}}
    return struct(*fixed, "spec", **fixed, metadata=struct(name=TEXT, namespace=TEXT), spec=spec)


WORKERS = struct(
    *("groupName", "minReplicas", "maxReplicas", "template"),
    **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), COUNT),
    groupName=TEXT,
    rayStartParams=TEXTS,
    template=POD,
)
CLUSTER = struct(
    "headGroupSpec",
    rayVersion=TEXT,
    authOptions=struct(mode={"enum": ["disabled", "token"]}, secretName=TEXT),
    enableInTreeAutoscaling=FLAG,
    autoscalerOptions=struct(version={"enum": ["v1", "v2"]}, idleTimeoutSeconds=COUNT),
    headGroupSpec=struct("template", serviceType=TEXT, rayStartParams=TEXTS, template=POD),
    workerGroupSpecs={"type": "array", "items": WORKERS},
)
JOB = struct(
    **dict.fromkeys(("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"), COUNT),
    entrypoint=TEXT,
    jobId=TEXT,
    shutdownAfterJobFinishes=FLAG,
    submitterPodTemplate=POD,
    rayClusterSpec=CLUSTER,
)


@pytest.mark.parametrize(
    ("file", "schema"),
    [("cluster.yaml", resource("RayCluster", CLUSTER)), ("job.yaml", resource("RayJob", JOB))],
)
def test_the_file_fits_kuberays_types(infra, file, schema):
    manifest = infra(f"kuberay/{file}")
    jsonschema.validate(manifest, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest | {"spec": manifest["spec"] | {"autoscale": True}}, schema)

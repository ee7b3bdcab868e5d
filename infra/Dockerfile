# One image for the head and the workers. From the repository's root:
#   docker build -f infra/Dockerfile -t rollout:0.1.0 .
ARG VLLM_VERSION=0.36.0
FROM vllm/vllm-openai:v${VLLM_VERSION}
ARG VLLM_VERSION
ARG RAY_VERSION=2.61.0

# Ray's cluster launcher copies files with rsync and reaches workers with ssh. KubeRay's health
# probes use wget. Its submitter waits for the head with `python`, and the base image has `python3`.
# grader.name=code runs programs in bubblewrap, which makes user namespaces and mounts in them. The
# default profiles of containers forbid that. It needs no added capability and no privileged mode:
#   Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined
#   Kubernetes, in the securityContext of the head and the workers:
#     seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && { command -v python || ln -s "$(command -v python3)" /usr/local/bin/python; }

COPY pyproject.toml README.md /opt/rollout/
COPY rollout /opt/rollout/rollout
COPY actors /opt/rollout/actors
COPY jobs /opt/rollout/jobs
COPY configs /opt/rollout/configs

# Naming vLLM makes the install fail rather than replace the torch that vLLM was built for.
# The autoscaler needs boto3 on AWS.
RUN uv pip install --system --no-cache "/opt/rollout[train]" boto3 \
        "vllm==${VLLM_VERSION}" "ray[default]==${RAY_VERSION}" \
    && rollout --version \
    && python -c 'import ray'

ENV RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
WORKDIR /root

# The base image starts vLLM's server. Ray's launcher and KubeRay bring their own command.
ENTRYPOINT []
CMD ["bash"]

"""Which network addresses a command and its children use."""

import re
import shutil
import subprocess

import pytest

from tests.support.cluster import BIN, user_environment

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def addresses_used(folder, *arguments):
    """In a network namespace of its own, so that a regression reaches nothing either."""
    isolated = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    if not tools or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs unshare, strace and ip")
    shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    trace = ["strace", "-f", "--seccomp-bpf", "--trace=connect,bind,sendto,sendmsg", "-o", "calls"]
    environment = {k: v for k, v in user_environment().items() if not k.startswith(("AWS_", "HF_"))}
    command = [*isolated, *shell, *trace, BIN / "rollout", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    found = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (folder / "calls").read_text())
    assert len(found) > 10
    return set(found)

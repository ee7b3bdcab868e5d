"""Passes EC2's two-minute notice on to Ray, which does not listen for it.

Run it on a spot worker, beside Ray:

    python -m rollout_actors.cluster.spot METADATA_HOST RAY_ADDRESS
"""

import argparse
import time

import ray
import requests

from rollout_actors.cluster import ray_private

POLL_SECONDS = 5.0
NOTICE_SECONDS = 120


def has_notice(host: str) -> bool:
    """Asks version 2 of the metadata service, which answers 404 until it has a notice."""
    with requests.Session() as session:
        session.trust_env = False  # A proxy would answer for its own instance.
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = session.put(f"http://{host}/latest/api/token", headers=lifetime, timeout=2)
        token.raise_for_status()
        url = f"http://{host}/latest/meta-data/spot/instance-action"
        action = session.get(url, headers={"X-aws-ec2-metadata-token": token.text}, timeout=2)
    if action.status_code == 404:
        return False
    action.raise_for_status()
    return True


def wait_for_notice(host: str) -> None:
    while True:
        try:
            if has_notice(host):
                return
        except requests.RequestException as error:
            print(f"the metadata service did not answer: {error}", flush=True)
        time.sleep(POLL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Drain this Ray node when EC2 reclaims it.")
    parser.add_argument("metadata_host")
    parser.add_argument("ray_address")
    arguments = parser.parse_args()
    wait_for_notice(arguments.metadata_host)
    with ray.init(address=arguments.ray_address):
        node = ray.get_runtime_context().get_node_id()
        ray_private.drain_node(node, "EC2 is reclaiming this spot instance", NOTICE_SECONDS)


if __name__ == "__main__":
    main()

"""Refuses an output that would be lost with its job or its node."""

import psutil

from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.ray_private import WORKING_DIRECTORIES

_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "weka", "fuse.")


def check_output(folder: Folder, cluster: Cluster) -> None:
    if not folder.local:
        return
    if f"/{WORKING_DIRECTORIES}/" in folder.url:
        raise UsageError(
            f"output: {folder.url} is in the job's working directory, which Ray deletes "
            "afterwards; name an s3:// address or an absolute path"
        )
    mounts = psutil.disk_partitions(all=True)
    holding = [m for m in mounts if f"{folder.url}/".startswith(f"{m.mountpoint.rstrip('/')}/")]
    kind = max(holding, key=lambda mount: len(mount.mountpoint)).fstype if holding else ""
    if not cluster.is_one_machine and not kind.startswith(_SHARED_FILE_SYSTEMS):
        raise UsageError(
            f"output: {folder.url} is local to one node of a multi-node cluster, so the run would "
            "be lost with that node; name an s3:// address or a folder on a network file system"
        )

"""Start a two-node Ray cluster on loopback, and run bindweed's arguments on it, killing a worker midway."""

import os
import signal
import sys
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

from bindweed_cli.commands.main import main
from bindweed_cli.core import cluster

KILLED, TASKS = Path("killed").resolve(), Path("nodes").resolve()


def dies_once(work, items):
    """Do the work as usual, but kill the worker that takes the second task."""
    TASKS.mkdir(exist_ok=True)
    (TASKS / f"{ray.get_runtime_context().get_node_id()} {time.time()}").touch()
    if len(os.listdir(TASKS)) >= 2 and not KILLED.exists():
        KILLED.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.5)
    return [work(item) for item in items]


node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
try:
    nodes.add_node(**node)
    cluster._do_all = dies_once
    for call in sys.argv[1:]:
        main([*call.split(), "--cluster", nodes.address], standalone_mode=False)
finally:
    nodes.shutdown()

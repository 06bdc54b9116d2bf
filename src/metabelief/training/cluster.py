"""This process's place in a run of several, as torchrun or Slurm's srun states it.

Lightning would take a place from any such variable, even for a run of one process, so it is always told instead.
"""

import os
from dataclasses import dataclass

from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

_SLURM_PORTS = range(15_000, 25_000)  # a job's id picks one, so that jobs on one node differ


@dataclass(frozen=True)
class Place:
    """One process of a run, and where the first one listens."""

    node: int = 0
    device: int = 0
    address: str = "127.0.0.1"
    port: int = 0

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes and prints."""
        return self.node == self.device == 0


def launched() -> tuple[int, Place | None]:
    """How many processes a launcher started together with this one, and its place; (1, None) without a launcher."""
    given = os.environ
    # A batch script, or an allocation's shell, has the job's variables but is one process: only srun starts more.
    by_srun = "SLURM_STEP_ID" in given or ("SLURM_PROCID" in given and given.get("ENVIRONMENT") != "BATCH")
    if "LOCAL_RANK" in given and "WORLD_SIZE" in given:
        processes, device = int(given["WORLD_SIZE"]), int(given["LOCAL_RANK"])
    elif by_srun:
        processes = int(given.get("SLURM_STEP_NUM_TASKS", given.get("SLURM_NTASKS", 1)))
        device = int(given.get("SLURM_LOCALID", given["SLURM_PROCID"]))
    else:
        return 1, None
    return processes, among_nodes(device)


def among_nodes(device: int = 0) -> Place:
    """A place on the node that the variables name, for processes that find each other through them."""
    given = os.environ
    node = given.get("NODE_RANK", given.get("GROUP_RANK", given.get("SLURM_NODEID", 0)))
    nodes = given.get("SLURM_STEP_NODELIST", given.get("SLURM_NODELIST", Place.address))
    port = _SLURM_PORTS[int(given.get("SLURM_JOB_ID", 0)) % len(_SLURM_PORTS)]
    address = given.get("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(nodes))
    return Place(int(node), device, address, int(given.get("MASTER_PORT", port)))


def alone() -> Place:
    """The first place of a run that stays on this machine."""
    return Place(port=LightningEnvironment().main_port)


class Environment(LightningEnvironment):
    """A Place in Lightning's terms. The processes exist already, so it starts none."""

    creates_processes_externally = True

    def __init__(self, place: Place) -> None:
        super().__init__()
        self._place = place

    @property
    def main_address(self) -> str:
        return self._place.address

    @property
    def main_port(self) -> int:
        return self._place.port

    def local_rank(self) -> int:
        return self._place.device

    def node_rank(self) -> int:
        return self._place.node

    def teardown(self) -> None:
        """The caller's variables stay as they are."""

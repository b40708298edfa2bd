"""The variables by which a launcher tells a process its rank."""

import os

UNKNOWN_SIZE = 0
"""The number of ranks, where the launcher gives only the rank."""

# For rank and size: torchrun, Flux, Open MPI, MPICH and Intel MPI, srun. Flux precedes srun, which
# may have started it.
_WITH_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_WITHOUT_SIZE = ("PALS_RANKID", "PMIX_RANK", "FLUX_TASK_RANK")  # PALS is HPE Cray's mpiexec.


def rank_and_size() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    for names in _WITH_SIZE:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            return int(rank), int(size)
    for name in _WITHOUT_SIZE:
        if (rank := os.environ.get(name, "")).isdecimal():
            return int(rank), UNKNOWN_SIZE
    return 0, 1

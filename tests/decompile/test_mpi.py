"""mpi4jax's operations, on two ranks. Run as a script, this file is the program of each rank."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.exhaustive


def cases():
    import jax
    import mpi4jax
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.Get_rank()
    other, own = 1 - rank, MPI.COMM_WORLD.Clone()

    def exchange(x):
        if rank == 0:
            mpi4jax.send(x, other, tag=3)
            return mpi4jax.recv(x)
        received = mpi4jax.recv(x, other, tag=3, status=MPI.Status())
        mpi4jax.send(2 * x, other)
        return received

    def energy(x):
        return (mpi4jax.allreduce(x * x, MPI.SUM) ** 2).sum()

    return {
        "mpi4jax.allreduce(x, MPI.MAX)": lambda x: mpi4jax.allreduce(x, MPI.MAX),
        "comm=MPI.COMM_WORLD": lambda x: mpi4jax.allgather(x, comm=MPI.COMM_WORLD),
        "mpi4jax.alltoall(x, comm=comm)": lambda x: mpi4jax.alltoall(x, comm=own),
        "mpi4jax.barrier()": lambda x: (mpi4jax.barrier(), x)[1],
        "mpi4jax.bcast(x, 1)": lambda x: mpi4jax.bcast(x, 1),
        "mpi4jax.gather(x, 0)": lambda x: mpi4jax.gather(x, 0),
        "mpi4jax.reduce(x, MPI.PROD, 0)": lambda x: mpi4jax.reduce(x, MPI.PROD, 0),
        "mpi4jax.scan(x, MPI.SUM)": lambda x: mpi4jax.scan(x, MPI.SUM),
        "mpi4jax.scatter(": lambda x: mpi4jax.scatter(x if rank == 0 else x[0], 0),
        "tag=3": exchange,
        "mpi4jax.sendrecv(x, x,": jax.jit(lambda x: mpi4jax.sendrecv(x, x, other, other)),
        "mpi4jax.allreduce(": jax.grad(energy),
        "mpi4jax.sendrecv(": jax.grad(lambda x: (x * mpi4jax.sendrecv(x, x, other, other)).sum()),
    }


def run_rank():
    import jax
    import jax.numpy as jnp
    import numpy as np
    from mpi4py import MPI

    import numlens

    x = jnp.arange(6.0).reshape(2, 3) + 10 * MPI.COMM_WORLD.Get_rank()
    for spelling, fn in cases().items():
        program = numlens.decompile(fn)(x)
        assert spelling in program.source, program.source
        expected = np.asarray(fn(x))
        for function in (program, jax.jit(program)):
            np.testing.assert_array_equal(function(x), expected, program.source)
    print("agreed")


def test_two_ranks():
    launcher = shutil.which(
        "mpiexec", path=f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    )
    if launcher is None or find_spec("mpi4jax") is None:
        pytest.skip("needs mpi4jax and mpiexec")
    hydra = (
        "HYDRA" in subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    )
    loopback = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"] if hydra else []
    command = [launcher, *loopback, "-n", "2", sys.executable, "-m", "mpi4py", __file__]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.stdout.count("agreed") == 2, run.stdout + run.stderr


if __name__ == "__main__":
    run_rank()

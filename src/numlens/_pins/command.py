"""``numlens run``: hand this process over to the script, with the pins in its environment."""

import os
import subprocess
import sys

from numlens._errors import NumlensError
from numlens._launch.lineage import ProcessIdentity, variables_for
from numlens._launch.process import python_and_flags
from numlens._launch.script import Script
from numlens._launch.starts import extended
from numlens._pins.pins import Pins

NEVER_PINNED = (
    "not pinned: the clock, os.urandom and uuid, the order of directory listings and of threads, "
    "and the kernels of extensions. Results also depend on the releases, the device and the thread "
    "count. `numlens replay --pin` checks that the run repeats."
)


def run_pinned(script: Script, pins: Pins) -> int:
    """Run the script, and give its exit status. Where the system allows, this never returns.

    The script then has numlens's process id, so a scheduler's signals reach it.
    """
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise NumlensError("cannot pin a Python that has -E, -I or -S. Leave that option out.")
    environment = extended(
        {**os.environ, **pins.variables()}, variables_for(ProcessIdentity(), [pins], os.getcwd())
    )
    command = [*python_and_flags(), *script.words()]
    if os.name != "posix":
        return subprocess.call(command, env=environment)
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(sys.executable, command, environment)

"""The wait policy of OpenMP's threads, which torch uses for intra-op parallelism on the CPU."""

import os

# By default a thread spins for milliseconds at each barrier before it sleeps. If another process occupies a core, the
# spinning thread takes the time slice of the thread that it waits for. GOMP_SPINCOUNT is in iterations, for GNU's
# runtime (Linux). KMP_BLOCKTIME is in milliseconds, for LLVM's and Intel's.
SPIN_WAIT_DEFAULTS = {"GOMP_SPINCOUNT": "100", "KMP_BLOCKTIME": "0"}


def limit_spin_wait() -> None:
    """Add SPIN_WAIT_DEFAULTS to the environment, unless the user set them or OMP_WAIT_POLICY.

    OpenMP reads the environment once, so this must run before torch is imported. It changes no result.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SPIN_WAIT_DEFAULTS.items():
            os.environ.setdefault(name, value)

"""Process-wide tuning, which the command line does and the Python API leaves to its caller."""

import ctypes
import functools
import os
import platform
import sys
import warnings

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@functools.cache
def configure_process() -> None:
    """For the commands that compute. It imports torch."""
    # Operations that Apple's GPUs lack then run on the CPU. torch reads this on import.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    import torch

    from fscli.images.decode import raise_pixel_limit
    from fscli.runtime.cores import count_usable_cores

    raise_pixel_limit()
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))
    if not sys.warnoptions:  # PYTHONWARNINGS shows them. They address programmers, not users.
        warnings.filterwarnings("ignore", module=r"(torch|timm|PIL|fscli)(\.|$)")
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns every activation buffer to the kernel, and the next step pays
        # to fault its pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)

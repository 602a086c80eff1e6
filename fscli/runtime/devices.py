"""The device, the precision and the random streams that a stage computes with."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import torch

from fscli.errors import UsageError
from fscli.runtime.launcher import get_launch
from fscli.runtime.progress import log
from fscli.store.artifacts import compute_fingerprint

Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: str | None = None, precision: Precision = "auto") -> "Runtime":
        chosen = _select_device(device or "auto")
        return cls(chosen, _has_bf16(chosen) if precision == "auto" else precision == "bf16")

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def __str__(self) -> str:
        threads = torch.get_num_threads()
        name = f"{threads} CPU thread{'s' if threads > 1 else ''}"
        if self.device.type != "cpu":
            name = torch.cuda.get_device_name(self.device) if self.cuda else self.device.type
        return f"{name}, {self.precision}"

    def describe(self) -> dict[str, str]:
        """For `Plan.execution`."""
        return {"device": self.device.type, "precision": self.precision, "hardware": str(self)}

    def reseed(self, *key: object) -> None:
        """Make the draws that follow depend on `key` alone, so that resumed work repeats them."""
        seed = derive_seed(*key)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)


@contextmanager
def open_runtime(device: str | None = None, precision: Precision = "auto") -> Iterator[Runtime]:
    """Choose a runtime, and restore torch's random streams and backend options afterwards."""
    runtime = Runtime.choose(device, precision)
    accelerators = [] if runtime.device.type == "cpu" else [runtime.device]
    kind = runtime.device.type if accelerators else "cuda"
    with torch.random.fork_rng(accelerators, device_type=kind), ExitStack() as stack:
        if runtime.cuda:
            stack.enter_context(_configure_cuda(runtime.device))
        yield runtime


@contextmanager
def _configure_cuda(device: torch.device) -> Iterator[None]:
    """Without TF32, which cuDNN's convolutions use by default, so that fp32 is fp32."""
    convolutions, products = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    precisions = convolutions.fp32_precision, products.fp32_precision
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    library = torch.backends.cuda.preferred_linalg_library()
    convolutions.fp32_precision = products.fp32_precision = "ieee"
    # MAGMA, the default for some batched solves, waits for the device, which CUDA graphs forbid.
    torch.backends.cuda.preferred_linalg_library("cusolver")
    try:
        with torch.cuda.device(device):
            yield
    finally:
        convolutions.fp32_precision, products.fp32_precision = precisions
        torch.backends.cudnn.benchmark = benchmark
        torch.backends.cuda.preferred_linalg_library(library)


def derive_seed(*key: object) -> int:
    """Hash the parts, since torch's CPU generator reads only the low 32 bits of a seed."""
    return int(compute_fingerprint(*key)[:15], 16)


def _select_device(name: str) -> torch.device:
    """`auto` leaves `mps` alone, on which fscli has not been run."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise UsageError("There is no device mps, which needs a Mac. Use --device cpu.")
        return torch.device("mps", 0)
    kind, _, number = name.partition(":")
    number = number or str(get_launch().local_rank)
    if kind not in ("auto", "cuda") or not number.isdecimal():
        raise UsageError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if int(number) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no device cuda:{number}: this job sees {torch.cuda.device_count()} GPUs. "
            "Use --device cpu, or ask for more."
        )
    device = torch.device("cuda", int(number))
    if problem := find_kernel_problem(device):
        if name != "auto":
            raise UsageError(f"{problem} Or use --device cpu.")
        log.warning(f"{problem} Using the CPU.")
        return torch.device("cpu")
    return device


def find_kernel_problem(device: torch.device) -> str | None:
    """Why this torch cannot compute on a GPU, and the cure. Only a trial kernel can tell."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" not in cause:
            return f"{device} cannot be used: {cause}. Check it with nvidia-smi."
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)} "
            f"(sm_{major}{minor}), only for {', '.join(torch.cuda.get_arch_list())}. Install a "
            "build for that GPU from https://pytorch.org/get-started/locally/."
        )
    return None


def _has_bf16(device: torch.device) -> bool:
    """Only in hardware: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))

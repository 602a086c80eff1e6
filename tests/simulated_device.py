"""A simulated accelerator: tensors that hold CPU data, but report and behave as the device `mps`.

A function mode marks the storage of each tensor that is moved to the device or computed there. It
raises on mixed devices, on `.numpy()`, on float64, and on synchronization inside a captured step.
"""

import sys
from contextlib import contextmanager

import torch
import torch._dynamo  # It inspects torch.mps.manual_seed on import, so before that is replaced.
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fscli.images.batches import TrainingImages
from fscli.runtime.graphs import WARMUP_STEPS
from fscli.training.stepper import Stepper

DEVICE = torch.device("mps", 0)
PROPERTIES = {Tensor.device.__get__: DEVICE, Tensor.is_cpu.__get__: False}
SYNCHRONIZING = {
    *("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "nonzero"),
    *("unique", "bincount", "masked_select", "linalg_solve", "linalg_inv", "linalg_cholesky"),
}
INDEXING = ("__getitem__", "__setitem__")
MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type")


class DeviceError(Exception):
    pass


def get_storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_device(tensor):
    return getattr(get_storage(tensor), "simulated", False)


def list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def mark(output):
    for tensor in list_tensors(output):
        if tensor.dtype == torch.float64:
            raise DeviceError("The device has no float64.")
        get_storage(tensor).simulated = True
    return output


class SimulatedDevice(TorchFunctionMode):
    capturing = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("to", "cpu"):
            return self.move(name, *args, **kwargs)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        tensors = list_tensors((args, kwargs))
        on_device = any(map(is_on_device, tensors))
        if on_device and function in PROPERTIES:
            return PROPERTIES[function]
        if on_device:
            self.check_call(name, args, tensors)
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = torch.device(kwargs["device"]).type == DEVICE.type, "cpu"
        if on_device and name in ("tensor", "as_tensor", "new_tensor"):
            self.check_synchronization(name)
        output = function(*args, **kwargs)
        return mark(output) if on_device and name not in MAY_MIX else output

    def check_call(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise DeviceError("Cannot convert a device tensor to NumPy.")
        masks = name in INDEXING and [t for t in list_tensors(args[1]) if t.dtype == torch.bool]
        if name in SYNCHRONIZING or masks:
            self.check_synchronization(name)
        host = [tensor for tensor in tensors if tensor.ndim and not is_on_device(tensor)]
        if name in INDEXING:  # A device tensor takes host indices and values, by copying them.
            allowed = is_on_device(args[0]) or name == "__setitem__"
        else:
            allowed = name in MAY_MIX
        if host and not allowed:
            raise DeviceError(f"{name} got tensors on both the device and the host.")
        if host:
            self.check_synchronization(name)

    def check_synchronization(self, name):
        if self.capturing:
            raise DeviceError(f"{name} synchronizes with the host during graph capture.")

    def move(self, name, tensor, *args, **kwargs):
        copy, source = kwargs.pop("copy", False), is_on_device(tensor)
        device, dtype, _, memory_format = torch._C._nn._parse_to(
            *(["cpu"] if name == "cpu" else args), **kwargs
        )
        target = source if device is None else device.type == DEVICE.type
        if args and isinstance(args[0], Tensor):
            target = is_on_device(args[0])
        elif sys._getframe(2).f_globals["__name__"].startswith(("torch.optim", "torch.nn.utils")):
            target = target or source  # These get the real device from C++.
        if target != source:
            self.check_synchronization(name)
        options = {"memory_format": memory_format} if memory_format else {}
        moved = tensor.to(dtype or tensor.dtype, copy=copy or target != source, **options)
        return mark(moved) if target else moved


@contextmanager
def simulate_device(monkeypatch):
    """Inside, `device="mps"` works, and each step after the warm-up counts as captured."""
    mode, compute_step = SimulatedDevice(), Stepper.compute_step

    def transfer_batch(images, indices, get_batch=TrainingImages.make_batch):
        """A GPU holds the training images, so that a captured step copies nothing."""
        if images.device == DEVICE != images.storage_device:
            vars(images).update(
                {k: v.to(DEVICE) for k, v in vars(images).items() if torch.is_tensor(v)}
            )
            images.storage_device = DEVICE
        return get_batch(images, indices)

    def compute_captured_step(stepper, indices):
        if stepper.images.device != DEVICE:
            return compute_step(stepper, indices)
        stepper.call_count = getattr(stepper, "call_count", 0) + 1
        indices = indices.to(DEVICE)
        mode.capturing = stepper.call_count > WARMUP_STEPS
        try:
            return compute_step(stepper, indices)
        finally:
            mode.capturing = False

    monkeypatch.setattr(Stepper, "compute_step", compute_captured_step)
    monkeypatch.setattr(TrainingImages, "make_batch", transfer_batch)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name in ("manual_seed", "get_rng_state", "set_rng_state"):
        monkeypatch.setattr(torch.mps, name, lambda *arguments: None)
    with mode:
        yield mode

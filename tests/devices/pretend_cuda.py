"""A GPU made of the CPU: tensors claim to be on cuda:0, and CUDA's rules on mixing devices are enforced."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from weakref import WeakSet, finalize

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal", "allclose"}
WAITS = READS | {"nonzero", "unique", "masked_select", "one_hot", "linalg_eigh", "linalg_svd", "linalg_inv"}
WAITS |= {"linalg_solve", "linalg_cholesky", "linalg_pinv", "linalg_lstsq", "bincount", "repeat_interleave"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward"}
HOST_ONLY = {"numpy", "__array__"}


class PretendCuda(TorchFunctionMode):
    """Counts the `syncs` that would make the host wait, and the `peak` of bytes. Beyond `capacity`, memory runs out."""

    def __init__(self, capacity):
        super().__init__()
        self.storages, self.capacity = WeakSet(), capacity
        self.syncs = self.bytes = self.peak = self.failures = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(function, name, args, kwargs)
        tensors = [leaf for leaf in _leaves((args, kwargs)) if torch.is_tensor(leaf)]
        on_gpu = any(map(self.holds, tensors))
        if on_gpu:
            self._check(name, args, kwargs, tensors)
        wanted = kwargs.get("device")
        if wanted is not None and name != "_parse_to":
            on_gpu, kwargs = torch.device(wanted).type == "cuda", kwargs | {"device": CPU}
            if on_gpu and kwargs.get("generator") is not None:
                raise RuntimeError(f"{name}: expected a CUDA generator")
            if name == "as_tensor" and not (tensors and self.holds(tensors[0]) == on_gpu):
                args = (torch.as_tensor(args[0], dtype=kwargs.get("dtype")).clone(), *args[1:])
        output = function(*args, **kwargs)
        for leaf in _leaves(output) if on_gpu and name not in MAY_MIX else ():
            self._place(leaf)
        return output

    def holds(self, tensor):
        return _storage(tensor) in self.storages

    def _check(self, name, args, kwargs, tensors):
        if name in HOST_ONLY:
            raise TypeError("can't convert a cuda:0 tensor to NumPy")
        if name in ("__getitem__", "__setitem__"):
            indices = [leaf for leaf in _leaves(args[1]) if torch.is_tensor(leaf)]
            self.syncs += any(index.dtype == torch.bool or not self.holds(index) for index in indices)
            is_copy = name == "__setitem__" and not indices and not isinstance(args[1], list)
            tensors = [args[0], *(() if is_copy else args[2:])] if self.holds(args[0]) else tensors
        self.syncs += name in WAITS
        strays = [each for each in tensors if torch.is_tensor(each) and each.ndim and not self.holds(each)]
        if strays and name not in MAY_MIX and not name.startswith("new_"):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _attribute(self, function, tensor):
        attribute, value = function.__self__.__name__, function(tensor)
        if not self.holds(tensor):
            return value
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(attribute, self._place(value))

    def _moved(self, function, name, args, kwargs):
        tensor, *others = args
        places = [each for each in (*others, *kwargs.values()) if isinstance(each, str | torch.device | torch.Tensor)]
        on_gpu = {"cpu": False, "cuda": True}.get(name, self.holds(tensor))
        for place in places:
            on_gpu = self.holds(place) if torch.is_tensor(place) else torch.device(place).type == "cuda"
        others = [CPU if isinstance(each, str | torch.device) else each for each in others]
        kwargs = kwargs | {"device": CPU} if kwargs.get("device") else kwargs
        moved = tensor if name == "cuda" else function(tensor, *others, **kwargs)
        if on_gpu != self.holds(tensor):
            self.syncs += 1
            moved = moved.clone() if moved is tensor else moved
        return self._place(moved) if on_gpu else moved

    def _place(self, value):
        if torch.is_tensor(value) and not self.holds(value):
            storage = _storage(value)
            if self.bytes + storage.nbytes() > self.capacity:
                self.failures += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
            self.storages.add(storage)
            self._count(storage.nbytes())
            finalize(storage, self._count, -storage.nbytes())
        return value

    def _count(self, change):
        self.bytes += change
        self.peak = max(self.peak, self.bytes)


def _leaves(nest):
    nest = list(nest.values()) if isinstance(nest, dict) else nest
    return [leaf for part in nest for leaf in _leaves(part)] if isinstance(nest, tuple | list) else [nest]


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


@contextmanager
def pretend_cuda(capacity=2**33, reported=None):
    """One GPU of that many bytes. It can claim to have another number `reported`, as if a neighbour took the rest."""
    gpu = PretendCuda(capacity)
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "mem_get_info": lambda device: ((reported or capacity) - gpu.bytes, 4 * capacity),
        "max_memory_allocated": lambda device: gpu.peak,
        "get_device_capability": lambda device: (7, 0),
        "get_rng_state_all": list,
        "is_current_stream_capturing": lambda: False,
        **dict.fromkeys(("memory_reserved", "memory_allocated", "current_device"), lambda *device: 0),
        **dict.fromkeys(("set_device", "get_rng_state", "set_rng_state", "manual_seed"), lambda *arguments: None),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        stack.enter_context(patch("pytorch_lightning.accelerators.cuda._clear_cuda_memory"))
        yield stack.enter_context(gpu)

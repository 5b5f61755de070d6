"""Fake CUDA graphs for the CPU: recorded operations run again on the same memory, without the Python code.

As in a real graph, a captured Python constant or a rebound tensor therefore produces a wrong result.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gridfd.graphs import CaptureError

aten = torch.ops.aten
# On a GPU, these synchronize with the device or copy from the host.
SYNCHRONIZING_OPERATORS = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten.lift_fresh,
    aten._unique2,
}


def is_synchronizing(operation, args):
    operator = operation.overloadpacket
    if operator is aten.index:  # the size of the result depends on the values of a boolean mask
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return operator in SYNCHRONIZING_OPERATORS or operator.__name__.startswith("_linalg")


class OperationTape(TorchDispatchMode):
    """Records the operations that are dispatched within its context."""

    def __init__(self):
        super().__init__()
        self.operations, self.synchronizing_operations = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        output = operation(*args, **kwargs)
        if is_synchronizing(operation, args):
            self.synchronizing_operations.append(operation)
        if not operation.is_view:
            self.operations.append((operation, args, kwargs, tree_leaves(output)))
        return output

    @torch.no_grad()
    def replay_operations(self):
        for operation, args, kwargs, recorded_outputs in self.operations:
            outputs = tree_leaves(operation(*args, **kwargs))
            for recorded, output in zip(recorded_outputs, outputs, strict=True):
                if isinstance(recorded, torch.Tensor) and recorded.data_ptr() != output.data_ptr():
                    recorded.data.copy_(output)


class FakeCudaRecorder:
    """Has the interface of `gridfd.graphs.CudaRecorder`."""

    def __init__(self, capture_fails=False):
        self.tapes, self.synchronizing_operations, self.replay_count = [], [], 0
        self.capture_fails = capture_fails

    def supports_device(self, device):
        return True

    def run_warm_up(self, step, device):
        with OperationTape() as tape:
            output = step()
        self.synchronizing_operations += tape.synchronizing_operations
        return output, bool(tape.synchronizing_operations)

    def capture_step(self, step, device):
        if self.capture_fails:
            raise CaptureError("operation not permitted when stream is capturing")
        with OperationTape() as tape:
            output = step()
        self.tapes.append(tape)

        def replay_graph():
            self.replay_count += 1
            tape.replay_operations()

        return output, replay_graph

"""Record a step of many small operations once and replay it: as a CUDA graph, or as an FX trace on a CPU."""

import gc
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor
lazy from torch.fx.experimental.proxy_tensor import make_fx

from gridfd.errors import format_error

_logger = logging.getLogger(__name__)

_WARM_UP_CALLS = 3  # CUDA libraries allocate their workspaces in the first calls
_MAX_GRAPHS = 16  # per step; further input shapes run eagerly
_MIN_CALLS_FOR_TRACE = 500  # with fewer calls, tracing costs more time than it saves


class CaptureError(RuntimeError):
    """A step could not be captured as a CUDA graph."""


class CudaRecorder:
    """The operations that require a GPU. Tests replace `RECORDER` with a fake."""

    def supports_device(self, device: torch.device) -> bool:
        """Return whether graphs can be captured on `device`."""
        return device.type == "cuda"

    def run_warm_up[T](self, step: Callable[[], T], device: torch.device) -> tuple[T, bool]:
        """Run a step eagerly on the side stream that captures use.

        Args:
            step: the function to run.
            device: a CUDA device.

        Returns:
            The step's output, and whether it synchronized with the device, which prevents a capture.
        """
        with torch.cuda.device(device), warnings.catch_warnings(record=True, action="always") as caught:
            main_stream, side_stream = torch.cuda.current_stream(), _get_side_stream(device)
            debug_mode = torch.cuda.get_sync_debug_mode()
            side_stream.wait_stream(main_stream)
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(side_stream):
                    output = step()
            finally:
                torch.cuda.set_sync_debug_mode(debug_mode)
                main_stream.wait_stream(side_stream)
        return output, any("called a synchronizing" in str(warning.message) for warning in caught or ())

    def capture_step[T](self, step: Callable[[], T], device: torch.device) -> tuple[T, Callable]:
        """Capture a step as a CUDA graph, and run it once.

        Args:
            step: the function to capture.
            device: a CUDA device.

        Returns:
            The step's output, and a function that replays the graph and overwrites that output.

        Raises:
            CaptureError: none of the step's kernels has run, and the device is ready for eager execution.
        """
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as those of NCCL, keep using the device during the capture.
        capture = torch.cuda.graph(graph, stream=_get_side_stream(device), capture_error_mode="thread_local")
        stream = torch.cuda.current_stream(device)
        generator = torch.cuda.default_generators[stream.device_index]
        generator_state = generator.clone_state()
        # Garbage-collecting an earlier job's graph would invalidate the capture.
        gc_was_enabled = gc.isenabled()
        gc.disable()
        try:
            # After a failed capture, torch restores neither the current stream nor the generator.
            with torch.cuda.device(device), torch.cuda.stream(stream), capture:
                output = step()
        except RuntimeError as error:
            generator.graphsafe_set_state(generator_state)
            raise CaptureError(format_error(error.__context__ or error)) from error
        finally:
            if gc_was_enabled:
                gc.enable()
        graph.replay()
        return output, graph.replay


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


RECORDER = CudaRecorder()


def is_replayable(component: Any) -> bool:
    """Return whether the exact class of `component` sets `replayable = True`.

    The flag is not inherited, because a subclass may break the rules of `Replayed`.
    """
    return "replayable" in vars(type(component)) and component.replayable


def _get_signature(tensors: tuple[Tensor | None, ...]) -> Hashable:
    return tuple(None if tensor is None else (tensor.shape, tensor.dtype) for tensor in tensors)


class _TracedStep[T]:
    """Runs the operations of a step and of its backward passes without module or autograd overhead."""

    def __init__(self, step: Callable[..., T]) -> None:
        self._step = step
        self._traces: dict[Hashable, Callable[..., T]] = {}

    def __call__(self, *tensors: Tensor | None) -> T:
        signature = _get_signature(tensors)
        if signature in self._traces:
            with torch.inference_mode():
                return self._traces[signature](*tensors)
        outputs: list[T] = []

        def run_step(*tensors: Tensor | None) -> T:
            outputs.append(self._step(*tensors))
            return outputs[0]

        module = make_fx(run_step)(*tensors)
        module.graph.eliminate_dead_code()
        module.recompile()
        self._traces[signature] = module.forward
        return outputs[0]


class Replayed[T]:
    """Wraps a step, records it once per input signature, and replays the recording in later calls.

    A graph repeats the same operations on the same memory. Any value that differs between calls must
    therefore be an argument or be modified in place, and the step must not read tensor values in Python.
    An output is valid until the next call.

    Args:
        step: takes positional arguments that are tensors or None.
        device: the device on which `step` runs.
        replayable: False always runs `step` eagerly.
        calls: the expected number of calls, for a step that uses autograd. On a CPU, the step is traced
            if there are enough calls to amortize the tracing.
    """

    def __init__(
        self, step: Callable[..., T], device: torch.device, *, replayable: bool = True, calls: int = 0
    ) -> None:
        self._uses_graphs = replayable and RECORDER.supports_device(device)
        uses_trace = replayable and not self._uses_graphs and calls >= _MIN_CALLS_FOR_TRACE
        self._step = _TracedStep(step) if uses_trace else step
        self._device = device
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[list[Tensor | None], T, Callable]] = {}

    def __call__(self, *tensors: Tensor | None) -> T:
        if not self._uses_graphs:
            return self._step(*tensors)
        signature = _get_signature(tensors)
        if signature in self._graphs:
            buffers, output, replay_graph = self._graphs[signature]
            for buffer, tensor in zip(buffers, tensors, strict=True):
                if buffer is not None and tensor is not None:
                    buffer.copy_(tensor)
            replay_graph()
            return output
        if len(self._graphs) == _MAX_GRAPHS:
            return self._step(*tensors)
        self._call_counts[signature] += 1
        if self._call_counts[signature] <= _WARM_UP_CALLS:
            output, has_synchronized = RECORDER.run_warm_up(lambda: self._step(*tensors), self._device)
            if has_synchronized and self._call_counts[signature] == _WARM_UP_CALLS:
                self._fall_back_to_eager("it synchronizes with the GPU")
            return output
        buffers = [None if tensor is None else tensor.clone() for tensor in tensors]
        try:
            output, replay_graph = RECORDER.capture_step(lambda: self._step(*buffers), self._device)
        except CaptureError as error:
            self._fall_back_to_eager(f"its capture failed with {error}")
        else:
            self._graphs[signature] = buffers, output, replay_graph
            return output
        return self._step(*tensors)

    def _fall_back_to_eager(self, reason: str) -> None:
        _logger.warning("a step runs without a CUDA graph, because %s", reason)
        self._uses_graphs = False

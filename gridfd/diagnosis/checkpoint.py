"""Loading of model files without Hydra or Lightning, and without executing any code that a file names."""

import os
import pkgutil
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from gridfd.diagnosis.encodings import ENCODINGS, Encoding
from gridfd.diagnosis.learners import Learner
from gridfd.diagnosis.networks import Network
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import Examples
from gridfd.errors import InputError, prefix_errors
from gridfd.fusion import Evidence, Fusion
from gridfd.utils import tensor_files
from gridfd.utils.class_registry import CLASS_PATHS, GRIDFD_PREFIXES, is_class_key, to_stable_keys
from gridfd.utils.settings import walk_config
from gridfd.utils.tensor_files import CHECKPOINT_FORMAT, CORRUPTION_ERRORS

NEWER_VERSION_HINT = "; a newer gridfd may have written this model"
_NEURAL_LEARNER_KEYS = ("gridfd:learner/maml", "gridfd:learner/cnn", "gridfd:learner/protonet")


def build_from_settings[T](factory: Callable[..., T], group: str, settings: dict[str, Any]) -> T:
    """Call `factory` with stored settings.

    Args:
        factory: a `Settings` class.
        group: the prefix of setting names in error messages.
        settings: keyword arguments; `_target_` is ignored.

    Raises:
        InputError: a setting is invalid or unknown. A later release may add one in the same format.
    """
    try:
        return factory(**{name: value for name, value in settings.items() if name != "_target_"})
    except InputError as error:
        hint = NEWER_VERSION_HINT if "no such setting" in str(error) else ""
        raise InputError(f"{group}.{error}{hint}") from None


def _build_registered_class(group: str, settings: dict[str, Any]) -> Any:
    target = settings["_target_"]
    if not is_class_key(target, group):
        hint = "; evaluate it with python -m gridfd.run checkpoint=PATH"
        if target.startswith(GRIDFD_PREFIXES):
            hint = NEWER_VERSION_HINT
        raise InputError(f"{group}._target_ is {target!r}, which is not part of gridfd{hint}")
    return build_from_settings(pkgutil.resolve_name(CLASS_PATHS[target]), group, settings)


def restore_encoding(checkpoint: dict[str, Any], default_name: str = "physical") -> Encoding:
    """Build the encoding that a model was trained with.

    Args:
        checkpoint: the content of the model file.
        default_name: the dataset's default, for a file that names no encoding.

    Raises:
        InputError: this release cannot compute that encoding.
    """
    settings = checkpoint.get("encoding") or _infer_encoding_settings(checkpoint, default_name)
    name, version = settings["name"], settings["version"]
    if name not in ENCODINGS:
        raise InputError(f"dataset.encoding: {name!r} is unknown{NEWER_VERSION_HINT}")
    if version != ENCODINGS[name].version:
        raise InputError(
            f"the model needs version {version!r} of the {name} encoding, but this gridfd computes "
            f"version {ENCODINGS[name].version}; use the release that trained it, or train it again"
        )
    return cast(Encoding, build_from_settings(type(ENCODINGS[name]), "encoding", settings))


def _infer_encoding_settings(checkpoint: dict[str, Any], default_name: str) -> dict[str, Any]:
    """For a file without an `encoding` key. Images have had a time window since files have had `targets`."""
    name = checkpoint["config"]["dataset"].get("encoding", default_name)
    has_window = name != "image" or "targets" in checkpoint
    return {"name": name, "version": 1, "alarm_window_s": 90.0 if has_window else None}


class TrainedModel:
    """The encoding, fusion and learner that a model file specifies.

    Args:
        checkpoint: the content of the model file.
        targets: exactly the targets that the model must predict.
        datasets: the `dataset=` choices that have these targets, for the error message.
    """

    def __init__(self, checkpoint: dict[str, Any], targets: tuple[str, ...], datasets: str) -> None:
        self.checkpoint = checkpoint
        config = checkpoint["config"]
        if "learner" not in config or get_checkpoint_targets(checkpoint) != set(targets):
            raise InputError(f"a model for other data; expected one trained with dataset={datasets}")
        if "ways" in config["protocol"] or checkpoint.get("classes"):
            cause = "protocol=nway" if "ways" in config["protocol"] else "custom labels"
            raise InputError(f"the model was trained with {cause}, so its outputs are not the fault types")
        # Both engines compute the same values, and learn2learn may not be installed.
        overrides = {"engine": "batched"} if "engine" in config["learner"] else {}
        self.learner: Learner = _build_registered_class("learner", config["learner"] | overrides)
        self.fusion: Fusion = _build_registered_class("fusion", config["fusion"])
        self.encoding = restore_encoding(checkpoint)

    def build_examples(self, evidence: Evidence, target: str) -> Examples:
        """Fuse and arrange incidents as one task without labels.

        Args:
            evidence: the result of `self.encoding.encode`.
            target: a key of `TARGETS`.
        """
        side, classes = TARGETS[target]
        with torch.no_grad():
            joined = self.fusion.join(evidence, self.checkpoint["fusion"] or {})
            layout, inputs, column_slices = self.encoding.arrange_inputs(self.fusion.view(joined, side), side)
        return Examples(target, layout, inputs.select(None), column_slices, torch.empty(0), classes)

    def load_network(self, sample: Examples) -> Network:
        """Build the network for the target and the input sizes of `sample`, and load its stored weights."""
        with torch.random.fork_rng(devices=[]):
            network = self.learner.network(sample, None)
        prefix = get_weight_prefix(sample.target)
        weights = self.checkpoint["state_dict"]
        names = [name for name in weights if name.startswith(prefix)]
        network.load_state_dict({name.removeprefix(prefix): weights[name] for name in names})
        for name, weight in network.named_parameters():
            if not weight.isfinite().all():
                raise InputError(f"the weight {prefix}{name} contains NaN or infinity")
        return network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` in the current format."""
        with prefix_errors(path):
            tensor_files.save_tensors(Path(path), self.checkpoint)


def get_checkpoint_targets(checkpoint: dict[str, Any]) -> set[str]:
    """Return the targets that a model file predicts."""
    targets = {name.split(".")[1] for name in checkpoint["state_dict"] if name.startswith("networks.")}
    # A rule has no weights. Before files had a `targets` key, it supported only grid faults.
    return targets or set(checkpoint.get("targets", ["grid_type"]))


def get_weight_prefix(target: str) -> str:
    """Return the prefix of the `state_dict` keys of the network for `target`."""
    return f"networks.{target}."


def _count_min_weights(checkpoint: dict[str, Any]) -> int:
    """Return a lower bound on the weight count. The true count is at most a few dozen times larger."""
    config = checkpoint["config"]
    match config:
        case {"agent": {"_target_": target} as agent} if is_class_key(target, "agent"):
            layer_sizes = pairwise([1, *map(int, agent.get("hidden", ()))])
            network_count = int(config["seeds"]) * int(config["dataset"]["agents"])
            return network_count * sum(inputs * outputs for inputs, outputs in layer_sizes)
        case {"learner": {"_target_": "gridfd:learner/boosting"} as learner}:
            return int(learner["rounds"]) * 2 ** min(int(learner["tree_depth"]), 64)
        case {"learner": {"_target_": key} as learner} if key in _NEURAL_LEARNER_KEYS:
            # The caller rejects a target from a newer release.
            targets = get_checkpoint_targets(checkpoint) & TARGETS.keys()
            return sum(int(learner["width"][TARGETS[target].side]) ** 2 for target in targets)
    return 0


def _check_declared_size(checkpoint: dict[str, Any]) -> None:
    """Networks are allocated before their weights load, so a small file's settings could exhaust memory.

    Building them on torch's meta device would be exact, but its imports double the commands' run time.
    """
    tensors = [value for _, value in walk_config(checkpoint) if isinstance(value, Tensor)]
    # Tensors can share a storage, and an expanded tensor is larger than its storage.
    storage_sizes = {storage.data_ptr(): storage.nbytes() for storage in map(Tensor.untyped_storage, tensors)}
    stored_size = sum(storage_sizes.values())
    weight_size = torch.float32.itemsize * _count_min_weights(checkpoint)
    declared_size = max([weight_size, *(tensor.nbytes for tensor in tensors)])
    if declared_size > stored_size:
        raise InputError(f"damaged: declares {declared_size} bytes of weights but stores {stored_size}")


def open_checkpoint[T](path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """Verify a model file, migrate its content to the current format, and return `build(content)`.

    Args:
        path: the model file.
        build: any error that it raises on malformed content is reported as a damaged file.

    Raises:
        InputError: the file is missing, damaged or of a newer format, or `build` rejects it.
    """
    with prefix_errors(path), Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            checkpoint = tensor_files.load_verified_checkpoint(file)
            if checkpoint["format_version"] > CHECKPOINT_FORMAT:
                raise InputError(
                    f"format_version {checkpoint['format_version']} exceeds {CHECKPOINT_FORMAT}: "
                    "it was written by a newer gridfd; upgrade to open it"
                )
            checkpoint["config"] = to_stable_keys(checkpoint["config"])
            checkpoint["format_version"] = CHECKPOINT_FORMAT
            _check_declared_size(checkpoint)
            return build(checkpoint)
        except InputError:
            raise
        except (*CORRUPTION_ERRORS, OverflowError):
            raise InputError("not a gridfd model, or damaged") from None

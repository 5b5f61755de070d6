"""Gradient-boosted trees on the same features as the networks. LightGBM trains them; torch evaluates them."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from gridfd.diagnosis.learners.base import Learner, Widths
from gridfd.diagnosis.networks import Network, PreprocessedNetwork
from gridfd.diagnosis.networks.classifiers import PHASE_A_CLASSES
from gridfd.diagnosis.networks.forests import Forest, PhaseForest, SiteForest
from gridfd.diagnosis.tasks import Examples
from gridfd.errors import InputError, format_error
from gridfd.grid.faults import LABELS


class BoostingLearner(Learner):
    """Adapts by gradient descent on the values of the leaves that the support examples reach."""

    trains_in_steps: ClassVar[bool] = False

    rounds: Annotated[int, Field(ge=1, le=10_000)]
    tree_depth: Annotated[int, Field(ge=1, le=10)]
    shrinkage: PositiveFloat
    leaf_rows: PositiveInt  # the minimum per leaf
    leaf_penalty: PositiveFloat  # L2, on leaf values
    feature_share: Annotated[float, Field(gt=0, le=1)]  # the fraction of features sampled per tree

    # Unused: these settings apply only to neural networks.
    width: Widths = Widths(grid=1, comms=1)
    lr: float = 1.0
    weight_decay: float = 0.0

    def body(self, examples: Examples, shuffled_labels: int | None) -> Network:
        if examples.has_site_classes:
            return SiteForest(examples, 1, self.rounds, self.tree_depth)
        if examples.layout == "phases" and examples.classes == LABELS:
            return PhaseForest(examples, len(PHASE_A_CLASSES) + 1, self.rounds, self.tree_depth)
        return Forest(examples, examples.class_count, self.rounds, self.tree_depth)

    def fit(self, network: Network, training: Examples) -> None:
        training = training.to(torch.device("cpu"))
        inputs = training.inputs.select(None)
        if training.layout == "phases":
            inputs = self.with_noise(inputs)
        if isinstance(network, PreprocessedNetwork):
            inputs, network = network.transform_inputs(inputs), network.body
        assert isinstance(network, Forest)
        labels = network.compute_row_labels(training.labels, inputs)
        rows = network.build_feature_table(inputs)[0]
        booster = self._train_booster(rows[labels >= 0], labels[labels >= 0], network.output_count)
        network.load_trees(booster.dump_model()["tree_info"])

    def _train_booster(self, rows: Tensor, labels: Tensor, output_count: int) -> Any:
        try:
            import lightgbm
        except (ImportError, OSError) as error:
            # LightGBM links against an OpenMP runtime that its wheels do not include.
            raise InputError(
                "learner: boosting needs LightGBM and OpenMP (macOS: brew install libomp; "
                f"Debian: apt install libgomp1), and importing it failed with {format_error(error)}"
            ) from None

        options = {
            "objective": "multiclass" if output_count > 1 else "binary",
            "num_class": output_count,
            "learning_rate": self.shrinkage,
            "max_depth": self.tree_depth,
            "num_leaves": 2**self.tree_depth,
            "min_data_in_leaf": self.leaf_rows,
            "lambda_l2": self.leaf_penalty,
            "feature_fraction": self.feature_share,
            "feature_pre_filter": False,
            "max_bin": 63,
            "use_missing": False,
            "seed": int(torch.randint(2**31 - 1, ())),
            "num_threads": torch.get_num_threads(),
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        return lightgbm.train(options, lightgbm.Dataset(rows.numpy(), labels.numpy()), self.rounds)

"""Learners define how a network is built, trained, adapted to a support set and queried."""

from gridfd.diagnosis.learners.base import Answers, Cnn, Learner, MetaLearner
from gridfd.diagnosis.learners.boosting import BoostingLearner
from gridfd.diagnosis.learners.maml import Maml
from gridfd.diagnosis.learners.prototypes import Protonet
from gridfd.diagnosis.learners.rule import RuleLearner

__all__ = ["Answers", "BoostingLearner", "Cnn", "Learner", "Maml", "MetaLearner", "Protonet", "RuleLearner"]

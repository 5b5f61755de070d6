"""A user's learner, as the stored sample `user-learner` names it."""

from gridfd.diagnosis.learners import Cnn


class HalvedLoss(Cnn):
    def loss(self, network, tasks):
        return super().loss(network, tasks) / 2

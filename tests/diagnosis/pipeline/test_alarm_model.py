from gridfd.diagnosis.pipeline.alarm_model import SHIPPED_ALARM_MODEL
from tests.diagnosis.helpers import assert_trained_with


def test_shipped_alarm_model_matches_its_experiment_config():
    assert_trained_with(SHIPPED_ALARM_MODEL, "experiment=shipped_comms")

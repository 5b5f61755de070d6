from gridfd.run import compose_job
from tests.comms.examples import example_logs  # noqa: F401


def test_alarm_log_dataset_scores_labelled_logs():
    overrides = ["dataset=alarms", "dataset.path=alarm-labels.csv", "dataset.topology=topology.csv"]
    _, metrics = compose_job("experiment=smoke", "protocol.steps_per_epoch=60", *overrides).run()
    assert metrics["comm_site/zero_shot_accuracy"] >= 0.8

"""These tests fail if wandb changes an undocumented interface that gridfd uses."""

import inspect

import wandb
import wandb_workspaces.workspaces as ws
from wandb.sdk.data_types.base_types.media import Media

from gridfd.report.wandb_private import NO_MACHINE_INFO_SETTINGS, set_view_id


def test_set_view_id_sets_name_sent_to_server():
    view = ws.Workspace(entity="team", project="gridfd")
    assert view._internal_name == ""
    set_view_id(view, "example")
    assert view._to_model().name == "nw-example-v"


def test_machine_info_settings_exist_in_wandb():
    assert NO_MACHINE_INFO_SETTINGS.keys() <= wandb.Settings.model_fields.keys()


def test_bind_to_run_takes_run_key_and_step():
    assert issubclass(wandb.Table, Media)
    assert list(inspect.signature(Media.bind_to_run).parameters)[:4] == ["self", "run", "key", "step"]

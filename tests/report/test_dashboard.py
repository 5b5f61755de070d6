import json

import pytest
import wandb_workspaces.workspaces as ws

from gridfd import cli
from gridfd.report.wandb_session import open_wandb_session
from tests.wandb_doubles import API_KEY, isolate_wandb, store_credentials


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    with isolate_wandb(tmp_path, monkeypatch) as server:
        yield server


def run_dashboard(capfd, *arguments):
    """Return the command's exit status, stdout and stderr."""
    return cli.main(["dashboard", *arguments]), *capfd.readouterr()


def test_dashboard_published_twice_has_two_views(server, capfd):
    store_credentials(server)
    status, stdout, stderr = run_dashboard(capfd)
    assert (status, stderr) == (0, "")
    assert stdout.splitlines() == [
        f"gridfd {family}: {server.url}/team/gridfd?nw=gridfd{family}" for family in ("learners", "agents")
    ]
    assert run_dashboard(capfd) == (0, stdout, "")
    learner_view, agent_view = server.views.values()
    assert "comm_site/macro_f1" in learner_view["spec"]
    assert "reward/val_mean" in agent_view["spec"]


def test_dashboard_published_again_reverts_edits(server, capfd, tmp_path):
    store_credentials(server)
    run_dashboard(capfd)
    url = f"{server.url}/team/gridfd?nw=gridfdagents"
    with open_wandb_session(tmp_path):
        view = ws.Workspace.from_url(url)
        view.name, view.sections = "edited", [ws.Section(name="edited")]
        view.runset_settings.groupby = [ws.Config("edited")]
        view.save()
    assert "edited" in json.dumps(server.views)
    run_dashboard(capfd)
    assert "edited" not in json.dumps(server.views)
    assert "reward/val_mean" in server.views["view1"]["spec"]


@pytest.mark.parametrize(
    ("environment", "error_status", "expected_cause"),
    [
        ({}, None, "not logged in"),
        ({"WANDB_API_KEY": API_KEY, "WANDB_MODE": "offline"}, None, "mode is offline"),
        ({"WANDB_API_KEY": API_KEY}, 401, "401"),
        ({"WANDB_API_KEY": API_KEY}, None, "team/other does not exist"),
    ],
)
def test_dashboard_failure_prints_one_line(
    environment, error_status, expected_cause, server, monkeypatch, capfd
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    server.error_status = error_status
    status, stdout, stderr = run_dashboard(capfd, "--project", "other")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert expected_cause in stderr
    is_online = list(environment) == ["WANDB_API_KEY"]
    assert bool(server.request_paths) == is_online

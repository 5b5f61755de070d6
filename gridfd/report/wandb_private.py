"""All uses of wandb's undocumented interfaces. `tests/report/test_wandb_private.py` detects their changes."""

from typing import Any

lazy import wandb
lazy import wandb_workspaces.workspaces as ws

# Collecting machine information takes time, and can query a cloud's metadata server.
NO_MACHINE_INFO_SETTINGS: dict[str, Any] = {
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def set_view_id(view: ws.Workspace, view_id: str) -> None:
    """Give a view a fixed URL. No public argument sets it, and views cannot be listed to find one again.

    Args:
        view: a view that is not saved yet.
        view_id: the value of the URL's `nw` parameter.
    """
    view._internal_name = f"nw-{view_id}-v"


def store_table_in_run(table: wandb.Table, run: wandb.Run, key: str) -> None:
    """Make a table a file of its run. Otherwise it becomes an artifact, staged outside the job's directory.

    Args:
        table: a table that is about to be logged.
        run: the run.
        key: the table's key in the run's summary.
    """
    table.bind_to_run(run, key, "summary")

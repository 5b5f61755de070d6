"""The wandb dashboard for the runs of `logger=wandb`: one view of the learners and one of the agents."""

from typing import Any

lazy import wandb
lazy import wandb_workspaces.reports.v2 as panels
lazy import wandb_workspaces.workspaces as ws

from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError, format_error
from gridfd.report.wandb_private import set_view_id
from gridfd.report.wandb_session import CONFUSION_CHART, CONFUSION_FIELDS, OFFLINE_MODES, open_wandb_session
from gridfd.utils.atomic_write import create_temporary_directory

_MAX_VARIANTS = 50
_SEED_MEAN: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stderr"}


def _make_bar_plot(title: str, *metrics: str) -> panels.BarPlot:
    return panels.BarPlot(title=title, metrics=list(metrics), max_bars_to_show=_MAX_VARIANTS, **_SEED_MEAN)


def _make_line_plot(title: str, x: str, *metrics: str) -> panels.LinePlot:
    return panels.LinePlot(title=title, x=x, y=list(metrics), **_SEED_MEAN)


def _make_target_panels(target: str) -> list:
    return [
        _make_bar_plot("Test accuracy, adapted", f"{target}/accuracy"),
        _make_bar_plot("Test accuracy with no example", f"{target}/zero_shot_accuracy"),
        _make_bar_plot("Test macro F1", f"{target}/macro_f1"),
        _make_line_plot("Training loss", "epoch", f"{target}/train_loss"),
        _make_line_plot("Validation accuracy, adapted", "epoch", f"{target}/val_accuracy"),
        _make_line_plot("Validation accuracy with no example", "epoch", f"{target}/val_zero_shot_accuracy"),
        panels.CustomChart(
            query={"summaryTable": {"tableKey": f"{target}/confusion_table"}},
            chart_name=CONFUSION_CHART,
            chart_fields=CONFUSION_FIELDS,
            chart_strings={"title": "Test answers against the truth"},
        ),
    ]


def _make_view(entity: str, project: str, job_type: str, sections: dict[str, list]) -> ws.Workspace:
    overview = [
        _make_bar_plot("Validation score", "validation_score"),
        _make_bar_plot("Seconds a job", "seconds"),
    ]
    sections = {"Overview": overview} | sections
    view = ws.Workspace(
        entity=entity,
        project=project,
        name=f"gridfd {job_type}s",
        sections=[ws.Section(name=name, panels=sections[name], is_open=True) for name in sections],
        settings=ws.WorkspaceSettings(max_runs=_MAX_VARIANTS),
        runset_settings=ws.RunsetSettings(
            filters=ws.And(ws.Metric("JobType") == job_type, ws.Metric("State") != "failed"),
            groupby=[ws.Config("variant")],
            order=[ws.Ordering(ws.Summary("validation_score"), ascending=False)],
        ),
    )
    set_view_id(view, f"gridfd{job_type}s")
    return view


def build(entity: str, project: str) -> list[ws.Workspace]:
    """Build the learners' view and the agents' view, without a login or network access.

    Args:
        entity: the wandb team or user.
        project: the wandb project.
    """
    target_sections = {target: _make_target_panels(target) for target in TARGETS}
    reward_panels: list = [_make_bar_plot("Test reward, and the optimum", "reward/mean", "reward/optimum")]
    for title, split in (("Training", "train"), ("Validation", "val")):
        metrics = f"reward/{split}_mean", f"reward/{split}_optimum"
        reward_panels.append(_make_line_plot(f"{title} reward, and the optimum", "step", *metrics))
    return [
        _make_view(entity, project, "learner", target_sections),
        _make_view(entity, project, "agent", {"reward": reward_panels}),
    ]


def publish_dashboard(entity: str | None, project: str) -> dict[str, str]:
    """Save both views, replacing those of an earlier call, and return their URLs by name.

    Args:
        entity: the wandb team or user, or None for the default.
        project: an existing wandb project.

    Raises:
        InputError: the user is offline or not logged in, or wandb failed.
    """
    try:
        with create_temporary_directory() as directory, open_wandb_session(directory) as settings:
            if settings.mode in OFFLINE_MODES:
                raise InputError(f"wandb's mode is {settings.mode}; unset WANDB_MODE, or run `wandb online`")
            if not wandb.login(prompt=False):
                raise InputError("not logged in to wandb; run `wandb login`, or set WANDB_API_KEY")
            entity = entity or settings.entity or wandb.Api().default_entity
            if not entity:
                raise InputError("--entity is required, because the wandb account has no default entity")
            return {view.name: _save_view(view) for view in build(entity, project)}
    except Exception as error:  # both libraries also raise the base class
        raise InputError(f"cannot publish the dashboard of {project!r}: {format_error(error)}") from error


def _save_view(view: ws.Workspace) -> str:
    """Create the view, or overwrite the content of the one at its URL, and return the URL."""
    try:
        stored_view = ws.Workspace.from_url(view.url)
    except ValueError as error:
        # Only the message distinguishes a missing project from a missing view.
        if str(error).startswith("Project"):
            raise InputError(f"{view.entity}/{view.project} does not exist; log a job to it first") from error
        return view.save().url
    for attribute in ("name", "sections", "settings", "runset_settings"):
        setattr(stored_view, attribute, getattr(view, attribute))
    return stored_view.save().url

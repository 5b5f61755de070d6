"""A stub for a job's figures, whose drawing takes a quarter of a smoke job's time."""


class FigureStub:
    def __init__(self, *_):
        pass

    def savefig(self, path):
        path.write_text("figure")


def stub_job_figures(monkeypatch):
    monkeypatch.setattr("gridfd.training.jobs.diagnosis.plot_learning_curves", FigureStub)
    monkeypatch.setattr("gridfd.training.jobs.diagnosis.plot_confusion_matrices", FigureStub)
    monkeypatch.setattr("gridfd.training.jobs.awareness.plot_reward_curves", FigureStub)

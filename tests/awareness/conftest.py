from functools import cache

import pytest

from gridfd.run import compose_job


@pytest.fixture(scope="session")
def build_job():
    """A function that composes a job from space-separated overrides. The default agent is `bayes`."""

    @cache
    def compose_cached_job(overrides=""):
        default_agent = [] if "agent=" in overrides else ["agent=bayes"]
        return compose_job(*default_agent, *overrides.split())

    return compose_cached_job

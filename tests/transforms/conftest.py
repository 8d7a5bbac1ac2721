from functools import partial

import pytest

from tests.transforms import rig


@pytest.fixture(scope="module", params=["local", pytest.param("prism", marks=pytest.mark.runner)])
def runner_flags(request):
    """Prism is what `TestPipeline()` and `DirectRunner` mean on most users' machines."""
    return [] if request.param == "local" else request.getfixturevalue("prism").args


@pytest.fixture(scope="module")
def run(runner_flags):
    return partial(rig.run, runner=runner_flags)

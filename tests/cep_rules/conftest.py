from functools import partial

import pytest

from tests.cep_rules.rig import Rig


@pytest.fixture
def rig(tmp_path):
    return partial(Rig, tmp_path)

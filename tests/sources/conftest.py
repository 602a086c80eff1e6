import functools

import pytest

import fscli


@pytest.fixture
def prepare(workdir):
    return functools.partial(fscli.prepare_data, workdir=workdir)

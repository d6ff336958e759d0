"""Fixtures of the TOSA tests."""

import pytest

from tests.tosa.arm import Arm


@pytest.fixture(scope="session")
def arm():
    tools = Arm()
    yield tools
    tools.close()

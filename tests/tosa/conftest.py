"""Fixtures of the TOSA tests."""

import pytest

from tests.tosa.arm import Arm


def pytest_configure(config):
    config.addinivalue_line("markers", "tosa_tools: needs Arm's tosa-tools, in .venv-tosa")


@pytest.fixture(scope="session")
def arm():
    tools = Arm()
    yield tools
    tools.close()

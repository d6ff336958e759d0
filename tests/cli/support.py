"""Runs the `fastops` command in this process, and reads its output."""

import re

from click.testing import CliRunner

from fastops._cli import main


def invoke(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def counts(output, group):
    """Same, refused, different, failed."""
    return [int(n) for n in re.search(rf"^{group} +(.*)$", output, re.MULTILINE)[1].split()]

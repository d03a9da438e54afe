"""The scripts under examples/ print what they are documented to."""

import subprocess
from pathlib import Path

import pytest

from server import environment
from tools import TARN

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize("team", ["insurer", "bank", "phone-maker"])
def test_an_example_prints_its_expected_results(team):
    variables = environment({"TARN": str(TARN)})
    ran = subprocess.run(["bash", EXAMPLES / team / "run.sh"], capture_output=True, text=True, env=variables)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout == (EXAMPLES / team / "expected.txt").read_text()

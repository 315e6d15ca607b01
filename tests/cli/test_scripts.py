import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(("script", "key"), [("train.py", "init_from"), ("evaluate.py", "ckpt")])
def test_top_level_script_prints_its_configuration(script, key):
    output = subprocess.check_output([sys.executable, CHECKOUT / script, "--help"], text=True)
    assert f"{key}:" in output

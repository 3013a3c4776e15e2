"""The tutorial's `sh` and `python` blocks, run as the page has them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from support.projects import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def test_the_tutorial_ends_with_a_model_that_is_ready_to_ship_and_predicts(tmp_path):
    def output_of(language, *program):
        blocks = "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))
        done = subprocess.run([*program, blocks], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert "Passed: ready to ship" in output_of("sh", "sh", "-ec")
    scored = pd.read_csv(tmp_path / "scored.csv")
    assert (scored["prediction"] - scored["temp"]).std() < scored["temp"].std() / 3
    printed = [float(line.split()[1]) for line in output_of("python", sys.executable, "-c").splitlines()[1:]]
    assert abs(scored["prediction"][:5] - printed).max() < 1e-3

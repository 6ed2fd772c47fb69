import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference.md",
        "docs/mathematics.md",
        "docs/clusters.md",
        "docs/landmarks.md",
    ],
)
def test_the_code_in_the_docs_runs(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    exec("\n".join(blocks), {})
    pyplot.close("all")
    assert re.search("converged|duality gap", capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_` was deprecated")  # skl2onnx reads them
def test_the_way_to_deploy_runs(tmp_path, monkeypatch):
    pytest.importorskip("skl2onnx", exc_type=ImportError)  # as with scikit-learn 1.10
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})


def test_the_demo_goes_from_tables_to_pictures(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py", tmp_path]
    assert subprocess.check_output(demo, text=True).count("  converged: primal") == 3
    assert (tmp_path / "wine_predictions.csv").read_text().count("\n") == 90
    assert (tmp_path / "wine.png").read_bytes().startswith(b"\x89PNG")

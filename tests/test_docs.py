import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_the_code_in_the_docs_runs(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    exec("\n".join(blocks), {})
    assert re.search("converged|duality gap", capsys.readouterr().out)


def test_the_demo_prints_two_certificates(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))
    assert capsys.readouterr().out.count("  converged: primal") == 2

"""The Python in the docs runs as it stands."""

import pytest
from support import ROOT, python_in

PAGES = ["python", "own-methods", "from-flower", "from-tff", "from-pfl"]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(tmp_path, page):
    code = python_in(ROOT / f"docs/{page}.md")
    assert "assert " in code
    (tmp_path / "page.py").write_text(code)
    exec(compile(code, tmp_path / "page.py", "exec"), {"__name__": "page"})

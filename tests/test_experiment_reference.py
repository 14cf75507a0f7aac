"""docs/experiment.md is what the schema gives today."""

import re
import subprocess
import sys

from support import DEADLINE, ROOT

PAGE = ROOT / "docs/experiment.md"


def test_page_is_current():
    script = ROOT / "scripts/experiment_reference.py"
    printed = subprocess.check_output([sys.executable, script], text=True, timeout=DEADLINE)
    assert PAGE.read_text() == printed, "the page is stale: run `make docs`"


def test_page_has_every_key_and_kind():
    schema = (ROOT / "proto/experiment.proto").read_text()
    names = set(re.findall(r"^ +(?:optional |repeated )?\w+ (\w+) = \d+", schema, re.MULTILINE))
    assert {"seed", "kernel_size", "yogi"} <= names
    assert names <= set(re.findall(r"`(\w+)`", PAGE.read_text()))


def test_links_lead_to_headings():
    page = PAGE.read_text()
    headings = re.findall(r"^#+ (.+)", page, re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert len(anchors) == len(set(anchors))
    assert set(re.findall(r"\]\(#(.+?)\)", page)) <= set(anchors)

"""The gallery as a browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import trace_lib as tl
from tests.workbench.building import write_notebook

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom
--virtual-time-budget=20000 --window-size=1400,1000""".split()  # noqa: SIM905
CODE = """import pandas as pd, trace_lib as tl
table = pd.DataFrame({f"a_long_column_name_{n}": [1, 2] for n in range(12)})
tl.save_figure(table.plot(legend=False), "lines", table, caption="Lines.")
tl.save_table(table, "wide")"""
# A frame can be narrower than the narrowest window.
VISIT = """<iframe src="figures/index.html" style="width: 390px; height: 800px; border: 0"></iframe>
<script>
const frame = document.querySelector("iframe"), page = () => frame.contentDocument, seen = {};
const find = selector => page().querySelector(selector);
const pause = () => new Promise(done => setTimeout(done, 500));
const overflow = () => page().documentElement.scrollWidth - page().documentElement.clientWidth;
onload = async () => {
  seen.gallery_overflow = overflow();
  seen.thumbnail = find(".thumbnail img").clientHeight;
  find("input").value = "waits";
  find("input").dispatchEvent(new Event("input"));
  find("#waits h3 a").click();
  await pause();
  seen.notebook_overflow = overflow();
  seen.open_code = page().querySelectorAll("details[open]").length;
  seen.back = find("nav a").href === frame.src;
  frame.contentWindow.history.back();
  await pause();
  seen.filtered = [find("input").value, find("#other").hidden];
  frame.style.width = "1300px";
  find(".thumbnail").click();
  await pause();
  seen.opened = find(":popover-open img").clientHeight;
  seen.latex = find(":popover-open pre").textContent;
  document.body.innerHTML = "<pre id=seen></pre>";
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_figure_opens_large_the_filter_survives_back_and_a_phone_does_not_scroll_sideways():
    write_notebook("notebooks/waits.ipynb", "", CODE, title=f"Waits $x{' + x' * 60}$")
    write_notebook("notebooks/other.ipynb", "")
    tl.figures()
    Path("visit.html").write_text(VISIT)
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    profile, url = f"--user-data-dir={Path('profile').absolute()}", Path("visit.html").absolute()
    command = [CHROMIUM, *FLAGS, *as_root, profile, url.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search(r'"seen">(\{.*\})<', page)[1]))
    assert seen["gallery_overflow"] == seen["notebook_overflow"] == seen["open_code"] == 0
    assert seen["thumbnail"] > 200 and seen["opened"] > 450
    assert seen["back"] and seen["filtered"] == ["waits", True]
    assert r"\includegraphics{waits/lines.pdf}" in seen["latex"]

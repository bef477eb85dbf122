import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

import lhcml_dist


def test_names_are_escaped(rng):
    markup = "<script>alert(1)</script> $\\frac{$ {{7*7}} \x07"
    reference, batch = (pd.DataFrame({markup: rng.normal(shift, 1, 200), "y": 1}) for shift in (0, 2))
    lhcml_dist.run(
        "nplm", "out", reference=reference, data={markup: batch, "other": batch[:50]}, toys=300, sigma=1, workers=0
    )
    html = Path("out/report.html").read_text()
    assert "<script" not in html
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $\\frac{$ {{7*7}}" in html
    assert not re.search(r"(src|href)=\"(?!data:)", html)
    pictures = re.findall(r"base64,([^\"]+)", html)
    assert len(pictures) == 5
    for picture in pictures:
        assert not any("script" in node.tag for node in ElementTree.fromstring(base64.b64decode(picture)).iter())

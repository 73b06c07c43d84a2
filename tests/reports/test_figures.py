from xml.etree import ElementTree

import matplotlib
from matplotlib.figure import Figure

from custom.reports.page import STYLE, Page


def test_a_figures_text_can_be_edited_and_stays_text(tmp_path):
    with matplotlib.rc_context(STYLE):
        figure = Figure()
        figure.subplots().set_title("<b>$1 & $2")
        Page(tmp_path, "title").figure(figure, "plot", "caption")
    texts = ElementTree.parse(tmp_path / "figures" / "plot.svg").iterfind(".//{*}text")
    assert "<b>$1 & $2" in [text.text for text in texts]

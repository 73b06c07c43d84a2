import numpy as np
import pandas as pd
import pytest

from custom.files import write_csv, write_npz
from custom.reports.comparison import pictures_side_by_side
from custom.reports.page import Page


@pytest.mark.parametrize("kind", ["contours", "heat"])
def test_each_row_shows_its_own_result_on_the_same_patients(tmp_path, monkeypatch, kind):
    names, figures = ["p1", "p2"], []
    write_csv(tmp_path / "cohort.csv", pd.DataFrame({"subject": names, "label": None}))
    for row, start in {"left": 1, "right": 9}.items():
        mask = np.zeros((16, 16, 3, 2), np.uint8)
        mask[start : start + 4, start : start + 4] = 3
        write_csv(tmp_path / row / "splits.csv", pd.DataFrame({"subject": names, "fold": [0, 1]}))
        if kind == "heat":
            clips = np.stack([mask.transpose(2, 0, 1, 3)] * 2)
            write_npz(tmp_path / row / "examples.npz", subject=np.array(names), clips=clips * 0 + 1, heat=clips)
        for fold, name in enumerate(names if kind == "contours" else []):
            write_npz(tmp_path / row / f"fold{fold}" / name / "sax_preview.npz", image=mask * 0, mask=mask)
    monkeypatch.setattr(Page, "figure", lambda self, figure, *_: figures.append(figure))
    rows = [{"name": row, "folder": row} for row in ("left", "right")]
    pictures_side_by_side(Page(tmp_path, "Study", {"rows": rows}))

    def first_pixel(axes):
        if kind == "heat":
            return np.argwhere(axes.images[1].get_array()).min()
        return axes.collections[0].get_paths()[0].vertices.min() + 0.5

    assert [axes.get_title() for axes in figures[0].axes] == ["p1", "p2", "", ""]
    assert [first_pixel(axes) for axes in figures[0].axes] == [1, 1, 9, 9]

"""A chest study's frontal film, and its grey values."""

import numpy as np
import pydicom
import pytest

from custom.data import SubjectDataset, read_cohort
from custom.data.radiographs import read_radiograph
from custom.errors import InputError
from tests.data.dicoms import datasets, grid, item, save

FILM = np.random.default_rng(0).permutation(4096).reshape(64, 64).astype(np.uint16)
UNPLACED = dict.fromkeys(["PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"])


def film(pixels=FILM, number=1, **tags):
    shape = (*pixels.T.shape, 1, 1)
    return datasets(pixels.T.reshape(shape), grid("axial", shape), number=number, Modality="DX", **UNPLACED | tags)


@pytest.mark.parametrize(
    ("other", "frontal"),
    [
        ({"ViewPosition": "LL"}, {"ViewPosition": "PA"}),
        ({"ViewPosition": "RL"}, {}),
        ({}, {"ViewPosition": "AP"}),
        ({"ViewCodeSequence": [item(CodeMeaning="left lateral")]}, {"SeriesDescription": "Chest PA and LAT"}),
        ({"SeriesDescription": "Thorax lat."}, {"SeriesDescription": "Thorax p.a."}),
        ({"PatientOrientation": ["A", "F"]}, {"PatientOrientation": ["L", "F"]}),
        ({"ViewPosition": "AP", "BodyPartExamined": "ABDOMEN"}, {"ViewPosition": "AP", "BodyPartExamined": "CHEST"}),
        ({"ViewPosition": "PA", "PresentationIntentType": "FOR PROCESSING"}, {"ViewPosition": "PA"}),
        ({"ViewPosition": "PA", "ImageType": ["DERIVED", "SECONDARY"]}, {"ViewPosition": "PA"}),
    ],
    ids=str,
)
def test_a_study_gives_its_frontal_film(tmp_path, other, frontal):
    save(tmp_path / "a", film(FILM.T, 1, Manufacturer="Other", **other) + film(FILM, 2, **frontal))
    (tmp_path / "table.csv").write_text("subject,image\na,a\n")
    for (subject,) in (read_cohort(tmp_path / "a"), read_cohort(tmp_path / "table.csv")):
        np.testing.assert_array_equal(read_radiograph(subject["scans"][0]["source"]), FILM)
        assert "vendor" not in subject["covariates"]
        assert subject["covariates"].get("projection") == frontal.get("ViewPosition") or "ViewPosition" not in frontal


def test_a_lateral_film_alone_is_pointed_out(tmp_path, caplog):
    (path,) = save(tmp_path, film(ViewPosition="LL"))
    assert "no frontal film" in read_cohort(tmp_path)[0]["notes"][0]
    read_radiograph(path)
    assert "is no frontal film, but lateral" in caplog.text


@pytest.mark.parametrize("stored", ["numbers", "words", "bytes"])
def test_an_8_bit_table_of_many_entries(tmp_path, stored):
    entries = np.arange(3000) * 255 // 2999
    table = item()
    table.add_new("LUTDescriptor", "US", [3000, 500, 8])
    content = {"numbers": entries.tolist(), "words": entries.astype("<u2").tobytes()}
    table.add_new("LUTData", "US" if stored == "numbers" else "OW", content.get(stored, entries.astype("u1").tobytes()))
    (path,) = save(tmp_path, film(VOILUTSequence=[table]))
    np.testing.assert_array_equal(read_radiograph(path), entries[(FILM.astype(int) - 500).clip(0, 2999)])


def load(subject):
    return {"image": read_radiograph(subject["scans"][0]["source"]).tolist()}


@pytest.mark.parametrize(("centre", "width"), [(9000, 2000), (-500, 1100), (2000, 0)])
def test_a_window_that_misses_the_film_is_left_out(tmp_path, caplog, centre, width):
    missed, met = save(
        tmp_path, film(WindowCenter=centre, WindowWidth=width) + film(WindowCenter=2000, WindowWidth=2000)
    )
    assert len(np.unique(read_radiograph(met))) == 2000 and not caplog.text
    np.testing.assert_array_equal(read_radiograph(missed), FILM)
    for _ in ("read", "cached"):
        dataset = SubjectDataset(read_cohort(missed), load, cache_dir=tmp_path / "cache")
        assert "without its stored window" in dataset.prepared(0)["notes"][0]


def test_a_film_without_a_preamble_and_one_in_an_unknown_encoding(tmp_path):
    (data,) = film()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.save_as(tmp_path / "bare", implicit_vr=True)
    np.testing.assert_array_equal(read_radiograph(tmp_path / "bare"), FILM)

    (data,) = film()
    data.compress(pydicom.uid.RLELossless)
    data.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
    (tmp_path / "notes.txt").write_text("no picture")
    for path, reason in [(save(tmp_path, [data])[0], "no decoder is installed"), (tmp_path / "notes.txt", "is no PNG")]:
        with pytest.raises(InputError, match=reason):
            read_radiograph(path)

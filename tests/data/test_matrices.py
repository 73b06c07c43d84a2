import h5py
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import scipy.io
import scipy.sparse
from nibabel import cifti2
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from custom.data.atlases import read_region_labels
from custom.data.matrices import read_matrix
from custom.data.radiographs import read_radiograph
from custom.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(12, 5)).round(3)
NAMES = ["left insula", "b", "c", "d", "e"]
FRAME = pd.DataFrame(VALUES, columns=NAMES)
PLAIN = FRAME.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (PLAIN, None),
        (PLAIN.replace(",", "   "), None),
        (PLAIN.replace("\n", ",\r\n") + "\r\n\r\n", None),
        ("\ufeffSubject 12, resting\n\n" + FRAME.to_csv(index=False), NAMES),
        (FRAME.to_csv(sep=";", decimal=",", index=False), NAMES),
        (FRAME.to_csv(sep="\t"), NAMES),
        (FRAME.set_axis(np.arange(12) * 0.8).to_csv(index_label="Time"), NAMES),
        (pd.DataFrame(VALUES).to_csv(), list("01234")),
        (pd.DataFrame(VALUES).to_csv(index=False), list("01234")),
        ("10,11,17,201,202\n" + PLAIN, ["10", "11", "17", "201", "202"]),
        ("#1\t#2\t#3\t#4\t#5\n" + PLAIN.replace(",", "\t"), list("12345")),
        (FRAME.assign(condition="rest", run=1).to_csv(index=False), NAMES),
        (FRAME.to_csv(index=False).replace("e\n", "e\n-,-,-,-,-\n", 1), NAMES),
        (FRAME.to_csv(index=False).replace("e\n", "e\na.u.,a.u.,a.u.,a.u.,a.u.\n", 1), NAMES),
        (FRAME.rename_axis("Sub-brick").to_csv(sep="\t") + "# the end\n", NAMES),
        ("TR 2\n" + "\n".join("".join(f"  {v:.3e}" for v in row) for row in VALUES).replace("e-", "e-0"), None),
        ("# a b c d e\n" + PLAIN.replace(",", " "), list("abcde")),
        (
            "File,Sub-brick,a,b,c,d,e\n" + "".join(f"x.nii,{n}[?],{row}\n" for n, row in enumerate(PLAIN.split())),
            list("abcde"),
        ),
    ],
)
def test_text_as_people_save_it_gives_the_same_numbers(tmp_path, text, columns):
    (path := tmp_path / "series.txt").write_text(text, "utf-8", newline="")
    matrix = read_matrix(path)
    np.testing.assert_array_equal(matrix.values, VALUES)
    assert matrix.columns == columns


def test_counts_that_look_like_a_header_stay_in_a_square_matrix(tmp_path):
    counts = np.abs(np.arange(5)[:, None] - np.arange(5))
    np.savetxt(tmp_path / "a.csv", counts, fmt="%d", delimiter=",")
    pd.DataFrame(counts).to_csv(tmp_path / "b.csv")
    for name in ("a.csv", "b.csv"):
        np.testing.assert_array_equal(read_matrix(tmp_path / name).values, counts)


def test_matlab_and_numpy_files(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"series": VALUES, "tr": 2.0, "name": "x"})
    scipy.io.savemat(tmp_path / "b.mat", {"sparse": scipy.sparse.csc_array(VALUES)})
    np.save(tmp_path / "c.npy", VALUES[None])
    for name in ("a.mat", "b.mat", "c.npy"):
        np.testing.assert_array_equal(read_matrix(tmp_path / name).values, VALUES)


def test_matlab_7_3_conn_and_cifti(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("series", data=VALUES.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("names", data=np.ones((9, 9), np.uint16)).attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.mat").values, VALUES)

    z = np.where(np.eye(5, 12), np.nan, VALUES.T)
    scipy.io.savemat(tmp_path / "conn.mat", {"Z": z, "SE": VALUES, "names": np.array(NAMES, object)})
    np.testing.assert_equal(read_matrix(tmp_path / "conn.mat")[:3], (z[:, :5], NAMES, NAMES))

    surfaces = [(name, cifti2.BrainModelAxis.from_surface([n], 5, "CortexLeft")) for n, name in enumerate(NAMES)]
    axes = cifti2.SeriesAxis(0, 0.8, 12), cifti2.ParcelsAxis.from_brain_models(surfaces)
    cifti2.Cifti2Image(VALUES, axes).to_filename(tmp_path / "a.ptseries.nii")
    np.testing.assert_equal(tuple(read_matrix(tmp_path / "a.ptseries.nii")), (VALUES, None, NAMES, 0.8))


@pytest.mark.parametrize("line", [1, 7, 12])
@pytest.mark.parametrize("cell", ["#DIV/0!", "#1.5", "oops"])
def test_a_line_that_cannot_be_read_is_no_comment(tmp_path, line, cell):
    lines = FRAME.to_csv(index=False).splitlines()
    lines[line] = f"{cell},{lines[line].partition(',')[2]}"
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"line {line + 1}:"):
        read_matrix(tmp_path / "a.csv")


def test_a_first_row_of_faults_is_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c,d,e\n#NUM!,#NUM!,#NUM!,#NUM!,#NUM!\n" + PLAIN)
    with pytest.raises(InputError, match="line 2:"):
        read_matrix(tmp_path / "a.csv")


def test_nines_are_gaps_where_they_cannot_be_values(tmp_path):
    for others, code, gap in [
        (VALUES, -9999, True),
        (VALUES, 999, True),
        (VALUES + 1000, 999, False),
        (np.rint(VALUES), 999, False),
    ]:
        np.save(tmp_path / "a.npy", np.where(np.eye(12, 5), code, others))
        assert np.isnan(read_matrix(tmp_path / "a.npy").values).sum() == 5 * gap


def test_a_plain_list_of_names_still_counts_a_region_that_the_atlas_lacks(tmp_path):
    (tmp_path / "a.txt").write_text("Background\nA\nB\nC\nD\n")
    assert read_region_labels(tmp_path / "a.txt", 3, np.array([1, 3, 4]))["names"] == ["A", "C", "D"]


def test_faults_name_their_cause(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{"a": 1}]), allow_pickle=True)
    scipy.io.savemat(tmp_path / "two.mat", {"a": VALUES, "b": VALUES})
    (tmp_path / "ragged.csv").write_text("1.5,2,3\n4,5,6\n7,8\n1,2,3\n")
    (tmp_path / "word.csv").write_text("1.5,2,3\n4,five,6\n")
    (tmp_path / "prose.txt").write_text("nothing here\n")
    causes = {"objects.npy": "no plain array", "two.mat": "not one", "ragged.csv": "line 3", "word.csv": "line 2"}
    for name, cause in (causes | {"prose.txt": "no rows of numbers"}).items():
        with pytest.raises(InputError, match=cause):
            read_matrix(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Insula\nPutamen\nCuneus\n"),
        ("b.txt", "# table\n0 Unknown 0 0 0\n4 Insula 1 2 3\n9 Cuneus 1 2 3\n7 Putamen 1 2 3\n"),
        ("c.tsv", "index\tname\n9\tCuneus\n4\tInsula\n7\tPutamen\n"),
        ("d.csv", "Background\nInsula\nPutamen\nCuneus\n"),
    ],
)
def test_region_names_follow_the_atlas(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_region_labels(tmp_path / name, 3, np.array([4, 7, 9]))["names"] == ["Insula", "Putamen", "Cuneus"]
    with pytest.raises(InputError, match="but the scans have 8"):
        read_region_labels(tmp_path / name, 8)


def test_every_kind_of_xray_file_gives_the_same_picture(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    PIL.Image.fromarray(grey).save(tmp_path / "grey.png")
    PIL.Image.fromarray(grey).convert("RGBA").save(tmp_path / "colour.png")
    PIL.Image.fromarray(grey.astype(np.uint16) * 200).save(tmp_path / "deep.png")
    for kind, pixels in {"MONOCHROME1": 255 - grey, "MONOCHROME2": grey}.items():
        file = Dataset()
        file.SOPClassUID, file.SOPInstanceUID = "1.2.840.10008.5.1.4.1.1.1", generate_uid()
        file.set_pixel_data(pixels.astype(np.uint16) * 16, kind, 12)
        file.save_as(tmp_path / f"{kind}.dcm", enforce_file_format=True)
    for path in tmp_path.iterdir():
        picture = read_radiograph(path)
        np.testing.assert_allclose(
            (picture - picture.min()) / np.ptp(picture), grey / 255, atol=1e-5, err_msg=path.name
        )
    file.PatientName, file.Modality, file.PixelData = "Testname^Given", "DX", b"\0\0"
    (tmp_path / "Testname").mkdir()
    file.save_as(tmp_path / "Testname" / "1.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match=r"\*\*\*/1.dcm is cut short"):
        read_radiograph({"images": [[[str(tmp_path / "Testname" / "1.dcm"), 0]]]})
    (tmp_path / "cut.png").write_bytes((tmp_path / "grey.png").read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read_radiograph(tmp_path / "cut.png")

"""What headers, names and sidecars state is obeyed, and a contradiction gives no number."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from custom.data import read_cohort, read_image
from custom.data.atlases import check_space, read_atlas
from custom.errors import InputError
from custom.transforms import LoadFMRId
from tests.data.dicoms import cine, datasets, grid, save
from tests.data.test_layouts import facts, left_out, nifti, stems, touch

CINE = cine((6, 5, 4, 8))
GRID = grid("sax", CINE.shape)


def load(folder, **settings):
    (subject,) = read_cohort(folder, **settings)
    return read_image(subject["scans"][0]["source"]), " ".join(subject.get("notes", []))


@pytest.mark.parametrize(
    ("tags", "beat", "conflict"),
    [
        ({"HeartRate": 60}, 1, None),
        ({"HeartRate": 60, "NominalInterval": 0}, 1, None),
        ({"HeartRate": 59, "NominalInterval": 1010}, 1.01, None),
        ({"HeartRate": 0, "NominalInterval": 1}, None, None),
        ({"HeartRate": 60, "NominalInterval": 700}, None, "60 a minute, but 700 ms between beats"),
        ({"HeartRate": 280}, None, "a frame 280 ms after the R wave"),
    ],
)
def test_the_beat_is_the_stated_one(tmp_path, tags, beat, conflict):
    save(tmp_path, datasets(CINE[:, :, :1], GRID, **tags))
    image, notes = load(tmp_path)
    assert image.beat_seconds == pytest.approx(beat)
    assert image.frame_seconds == pytest.approx(None if conflict else 0.04)
    assert conflict in notes if conflict else "no heart rate" not in notes


@pytest.mark.parametrize("stated", ["CardiacNumberOfImages", "NominalInterval"])
def test_slices_of_quicker_and_slower_beats_share_their_systole_and_their_end(tmp_path, stated):
    files, counts = [], (12, 9, 12, 16)
    for z, count in enumerate(counts):
        frames = np.broadcast_to(np.arange(count, dtype=np.uint16), (6, 5, 1, count))
        place = nib.Nifti1Image(CINE, GRID).slicer[:, :, z:].affine
        files += datasets(frames, place, **{stated: count * (40 if stated == "NominalInterval" else 1)})
    save(tmp_path, files)
    image = load(tmp_path)[0]
    assert image.array[0, 0, :, :6].tolist() == [[0, 1, 2, 3, 4, 5]] * 4
    assert image.array[0, 0, :, -1].tolist() == [count - 1 for count in counts]
    assert image.frame_seconds == pytest.approx(0.04)


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (-1, -1, 1)])
@pytest.mark.parametrize("views", [("sax", "4ch", "3ch", "2ch"), ("4ch", "3ch", "2ch")])
def test_views_are_named_in_a_mirror_too(tmp_path, signs, views):
    for number, view in enumerate(views, start=1):
        array = CINE[:, :, : 4 if view == "sax" else 1, :4]
        save(tmp_path / view, datasets(array, np.diag([*signs, 1]) @ grid(view, array.shape), number=number))
    (subject,) = read_cohort(tmp_path)
    assert tuple(row["view"] for row in subject["series"]) == views
    assert ("were swapped" in " ".join(subject.get("notes", []))) == (min(signs) < 0)
    if "sax" in views:  # still from base to apex
        np.testing.assert_array_equal(read_image(subject["scans"][0]["source"]).array, CINE[..., :4])


def test_a_stack_of_long_axes_is_no_mirrored_short_axis(tmp_path):
    for number, (view, slices) in enumerate({"2ch": 3, "sax": 1, "4ch": 1}.items(), start=1):
        save(tmp_path / view, datasets(CINE[:, :, :slices, :4], grid(view, (6, 5, slices)), number=number))
    assert read_cohort(tmp_path, lenient=True)[0]["series"][0]["view"] != "sax"


@pytest.mark.parametrize(
    ("header", "sidecar", "size"),
    [
        ((1.5, 1.5, 8), {"SliceThickness": 8, "SpacingBetweenSlices": 10}, (1.5, 1.5, 10)),
        ((1.5, 1.5, 8), {"SliceThickness": 8, "SpacingBetweenSlices": -10}, (1.5, 1.5, 10)),
        ((1.5, 1.5, 10), {"SliceThickness": 8, "SpacingBetweenSlices": 2}, (1.5, 1.5, 10)),
        ((1.5, 1.5, 10), {"SliceThickness": 8, "SpacingBetweenSlices": "n/a"}, (1.5, 1.5, 10)),
        ((1, 1, 1), {"PixelSpacing": [1.25, 1.5], "SpacingBetweenSlices": 10}, (1.5, 1.25, 10)),
        ((3, 3, 3), {"SliceThickness": 3, "SpacingBetweenSlices": 3.6}, (3, 3, 3)),
        ((1.5, 1.5, 20), {"SliceThickness": 8, "SpacingBetweenSlices": 10}, None),
        ((1.5, 1.5, 10), {"PixelSpacing": [2, 2]}, None),
    ],
)
def test_a_sidecar_s_voxel_size(tmp_path, header, sidecar, size):
    nifti(tmp_path / "a.nii", CINE, np.diag([*header, 1]))
    touch(tmp_path, "a.json", text=json.dumps(sidecar | {"HeartRate": 75}))
    if size is None:
        with pytest.raises(InputError, match=r"by its header, but .* by its sidecar.*--voxel_size"):
            load(tmp_path)
    image, notes = load(tmp_path, voxel_size=None if size else "2x2x9")
    assert (image.spacing, image.beat_seconds) == (pytest.approx(size or (2, 2, 9)), 0.8)
    assert bool(notes) == (size not in (header, None))


def test_two_repetition_times_are_settled_by_the_table(tmp_path):
    image = nib.Nifti1Image(CINE, np.eye(4))
    image.header["pixdim"][4] = 2.5
    nib.save(image, tmp_path / "a_bold.nii")
    touch(tmp_path, "a_bold.json", text='{"RepetitionTime": 2}')
    with pytest.raises(InputError, match=r"2\.5 s by its header, but 2 s by its sidecar"):
        read_cohort(tmp_path)
    touch(tmp_path, "subjects.csv", text="subject,image,tr\na,a_bold.nii,2.5")
    assert read_cohort(tmp_path)[0]["tr"] == 2.5


@pytest.mark.parametrize("pattern", ["cine_801_t{}", "cine_TT{}", "cine_{}ms", "cine_801{}"])
def test_a_file_for_each_trigger_time(tmp_path, pattern):
    names = [round(t * 100 / 1.5) for t in range(8)]
    names = ["", *(f"_t{time}" for time in names[1:])] if pattern.endswith("1{}") else names  # as dcm2niix writes
    for t, name in enumerate(names):
        nifti(tmp_path / "p" / f"{pattern.format(name)}.nii", CINE[..., t])
    image = load(tmp_path)[0]
    np.testing.assert_array_equal(image.array, CINE)
    assert image.frame_seconds == pytest.approx(0.0667, abs=1e-4)
    (tmp_path / "p" / f"{pattern.format(names[3])}.nii").unlink()
    with pytest.raises(InputError, match="frame 200 is missing"):
        read_cohort(tmp_path)


def test_months_are_no_frames(tmp_path):
    for month in range(0, 30, 6):
        nifti(tmp_path / f"brain_t{month}.nii", CINE[..., 0])
    assert len(read_cohort(tmp_path)) == 5


@given(regions=st.integers(2, 119), kind=st.sampled_from([np.int16, np.uint8, np.float32]))
def test_an_atlas_survives_its_header_s_scale_but_not_interpolation(tmp_path_factory, regions, kind):
    path, truth = tmp_path_factory.mktemp("atlas") / "a.nii", np.arange(120).reshape(6, 5, 4) % (regions + 1)
    nib.save(nib.Nifti1Image(truth.astype(float), np.eye(4), dtype=kind), path)
    image, numbers = read_atlas(path)
    assert numbers.tolist() == list(range(1, regions + 1))
    np.testing.assert_array_equal(image.array[..., 0], truth)
    np.testing.assert_array_equal(read_image(path).array[..., 0] == 0, truth == 0)
    nifti(path, truth + np.linspace(0, 0.2, 120).reshape(truth.shape) + 0.4 * (truth == 1))
    with pytest.raises(InputError, match="whole number"):
        read_atlas(path)


@pytest.mark.parametrize(
    ("scan", "atlas", "fits"),
    [
        ("sub-1_space-T1w_bold", "atlas", False),
        ("sub-1_space-T1w_bold", "sub-2_space-T1w_dseg", False),
        ("sub-1_space-T1w_bold", "sub-1_space-T1w_dseg", True),
        ("func/sub-1_desc-preproc_bold", "tpl-MNI152Lin_dseg", False),
        ("sub-1_space-MNIInfant_bold", "tpl-MNI152Lin_dseg", False),
        ("sub-1_space-MNI152NLin6Asym_bold", "tpl-MNI152Lin_dseg", True),
        ("sub-1_space-MNIInfant_bold", "atlas", True),
        ("scan", "tpl-MNI152Lin_dseg", True),
    ],
)
def test_a_scan_meets_only_an_atlas_of_its_space(scan, atlas, fits):
    if fits:
        assert check_space(f"{scan}.nii", f"{atlas}.nii") is None
    else:
        with pytest.raises(InputError, match="by its name"):
            check_space(f"{scan}.nii", f"{atlas}.nii")


@pytest.mark.parametrize("one_table", [False, True])
@pytest.mark.parametrize("below", ["", "derivatives/x"])
def test_each_visit_has_its_own_diagnosis_and_age(tmp_path, one_table, below):
    visits = {
        "sub-01": ["ses-a\tCN\t70", "ses-b\tAD\t73", "ses-c\tn/a\tn/a"],
        "sub-02": ["ses-a\tCN\t60", "ses-b\tad\t61"],
    }
    scans = [("sub-01", "a"), ("sub-01", "b"), ("sub-01", "c"), ("sub-02", "b")]
    touch(tmp_path / below, *(f"{p}/ses-{s}/anat/{p}_ses-{s}_T1w.nii" for p, s in scans))
    touch(tmp_path, "participants.tsv", text="participant_id\tgroup\tage\tsex\nsub-01\tCN\t70\tF\nsub-02\tCN\t60\tM")
    header = "session_id\tdiagnosis\tage\n"
    if one_table:
        lines = [f"{person}\t{row}" for person, rows in visits.items() for row in rows]
        touch(tmp_path, "sessions.tsv", text=f"participant_id\t{header}" + "\n".join(lines))
    for person, rows in {} if one_table else visits.items():
        touch(tmp_path, f"{person}/{person}_sessions.tsv", text=header + "\n".join(rows))
    cohort = read_cohort(tmp_path / below)
    assert facts(cohort, "label", "age", "sex") == [
        ("CN", 70, "F"),
        ("AD", 73, "F"),
        (None, None, "F"),
        ("AD", 61, "M"),
    ]
    assert set(cohort[0]["covariates"]) == {"age", "sex"}
    touch(tmp_path / below, "labels.csv", text="subject,session,label\nsub-02,a,early\nsub-02,b,late")
    assert facts(read_cohort(tmp_path / below), "label", "age")[-1] == ("late", 61)


def test_each_acquisition_is_a_scan_of_its_person_and_is_told_apart(tmp_path):
    names = [
        f"sub-01_task-rest{acq}_space-{space}_desc-preproc_bold"
        for acq in ("", "_acq-3echo")
        for space in ("MNI", "T1w")
    ]
    touch(
        tmp_path / "sub-01/func",
        *(f"{name}.nii" for name in names),
        "sub-01_task-rest_acq-3echo_desc-confounds_timeseries.tsv",
    )
    touch(tmp_path, "participants.tsv", text="participant_id\tgroup\nsub-01\tcontrol")
    cohort = read_cohort(tmp_path, labelled=True)
    assert facts(cohort, "subject", "patient", "label", "protocol") == [
        ("sub-01_acq-3echo", "sub-01", "control", "acq-3echo"),
        ("sub-01_bold", "sub-01", "control", "plain"),
    ]
    assert ["confounds" in subject for subject in cohort] == [True, False]
    assert all(f"{name[7:]}.nii" in next(iter(cohort.left_out)) for name in names[::2])


def test_xcpd_gives_its_concatenated_runs_in_an_atlas_of_ordinary_size(tmp_path):
    for regions in (1056, 256, 50):
        for run in ("1_task-rest_dir-AP_run-1", "1_task-rest_dir-PA_run-1", "1_task-rest", "2_task-rest_run-1"):
            touch(tmp_path, f"sub-{run[0]}/func/sub-{run}_seg-S{regions}_timeseries.tsv", text="r\t" * (regions - 1))
    cohort = read_cohort(tmp_path)
    assert stems(cohort) == ["sub-1_task-rest_seg-S256_timeseries", "sub-2_task-rest_run-1_seg-S256_timeseries"]
    assert len(left_out(cohort)) == 10


def test_frames_that_xcpd_marks_count_for_nothing_whether_dropped_or_filled_in(tmp_path):
    series, spoiled = np.random.default_rng(0).normal(size=(40, 4)), np.isin(np.arange(40), [0, 7, 8, 20])
    for person, values in {
        "sub-1": series + 50 * spoiled[:, None],
        "sub-2": series[~spoiled],
        "sub-3": series[5:],
    }.items():
        (func := tmp_path / person / "func").mkdir(parents=True)
        pd.DataFrame(values, columns=list("abcd")).to_csv(
            func / f"{person}_seg-A_timeseries.tsv", sep="\t", index=False
        )
        touch(func, f"{person}_outliers.tsv", text="framewise_displacement\n" + "\n".join(map(str, 1 * spoiled)))
    filled, dropped, cut = read_cohort(tmp_path, include="seg-A")
    load = LoadFMRId({"shape": [1, 4, 7], "timed": True, "transposed": False, "headers": None}, tr=2, denoise=False)
    np.testing.assert_allclose(load(filled)["image"], load(dropped)["image"], atol=1e-6)
    np.testing.assert_allclose(load(filled)["image"][0, :, :4], np.corrcoef(series[~spoiled].T) - np.eye(4), atol=1e-6)
    with pytest.raises(InputError, match="lists 40 frames, 36 of them sound, but the scan has 35"):
        load(cut)

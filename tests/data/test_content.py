"""A scan is known by what it holds, and its copies never lie on both sides of a split."""

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import scipy.io
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

from custom.data import infer_classes, read_cohort, split_cohort
from custom.data.content import find_copies, scan_digest
from custom.data.identity import already_seen, read_seen, remember
from custom.data.splits import held_out_folds
from custom.errors import InputError
from custom.targets import ClassTarget
from tests.data.dicoms import cine, datasets, grid, save


def digest(path):
    return scan_digest({"source": str(path)})


def copies_in(folder):
    cohort = [{"subject": path.name, "scans": [{"source": str(path)}]} for path in sorted(folder.iterdir())]
    return [[subject["subject"] for subject in group] for group in find_copies(cohort)]


def test_a_cine_has_one_digest_in_every_format_and_orientation(tmp_path):
    voxels = cine((12, 10, 3, 6)).astype(np.int16)
    file = nib.Nifti1Image(voxels, affine := grid("sax", voxels.shape))
    nib.save(file, tmp_path / "a.nii")
    nib.save(file.as_reoriented([[1, -1], [0, 1], [2, -1]]), tmp_path / "turned.nii.gz")
    nib.save(nib.MGHImage(voxels, affine), tmp_path / "a.mgz")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / "a.nrrd")
    digests = {digest(path) for path in tmp_path.iterdir()}
    save(tmp_path / "study", datasets(voxels, affine))
    assert digests == {scan_digest(read_cohort(tmp_path / "study")[0]["scans"][0])}
    nib.save(nib.Nifti1Image(np.roll(voxels, 1, 0), affine), tmp_path / "other.nii")
    assert digest(tmp_path / "other.nii") not in digests


def test_matrices_are_copies_also_when_rounded_but_not_when_alike(tmp_path):
    random = np.random.default_rng(0)
    series = random.normal(size=(40, 8))
    np.save(tmp_path / "a.npy", series)
    scipy.io.savemat(tmp_path / "b.mat", {"series": series.T})
    np.savetxt(tmp_path / "c.csv", series, "%.3f", ",")
    np.save(tmp_path / "alike.npy", series + 0.02 * random.normal(size=series.shape))
    for name in ("blank1.npy", "blank2.npy"):
        np.save(tmp_path / name, 0 * series)
    assert digest(tmp_path / "a.npy") == digest(tmp_path / "b.mat")
    assert copies_in(tmp_path) == [["a.npy", "b.mat", "c.csv"]]


def test_pictures_are_copies_also_as_jpeg_but_not_with_a_mark(tmp_path):
    field = gaussian_filter(np.random.default_rng(0).normal(size=(200, 180)), 8)
    grey = (255 * (field - field.min()) / np.ptp(field)).astype(np.uint8)
    PIL.Image.fromarray(grey).save(tmp_path / "a.png")
    PIL.Image.fromarray(grey.astype(np.uint16) * 200).save(tmp_path / "b.tif")
    PIL.Image.fromarray(grey).save(tmp_path / "c.jpg", quality=70)
    grey[50:60, 50:60] //= 2
    PIL.Image.fromarray(grey).save(tmp_path / "marked.png")
    assert digest(tmp_path / "a.png") == digest(tmp_path / "b.tif")
    assert copies_in(tmp_path) == [["a.png", "b.tif", "c.jpg"]]


def test_a_training_picture_is_known_again_when_resized_or_cropped(tmp_path):
    def subject(name, picture):
        picture.save(tmp_path / f"{name}.jpg")
        return {"subject": name, "patient": name, "label": "a", "scans": [{"source": str(tmp_path / f"{name}.jpg")}]}

    fields = gaussian_filter(np.random.default_rng(0).normal(size=(2, 220, 200)), (0, 3, 3))
    first, other = (PIL.Image.fromarray((255 * (one - one.min()) / np.ptp(one)).astype(np.uint8)) for one in fields)
    new = {"small": first.resize((128, 128)), "cut": first.crop((4, 12, 186, 217)), "other": other}
    seen = remember([subject("first", first)], read_seen(None))
    assert already_seen([subject(*pair) for pair in new.items()], seen) == ["small", "cut"]


def test_a_cropped_picture_stays_in_the_fold_of_its_original_and_none_is_decoded_twice(tmp_path, monkeypatch):
    fields = gaussian_filter(np.random.default_rng(0).normal(size=(9, 220, 200)), (0, 3, 3))
    for n, field in enumerate(fields):
        picture = PIL.Image.fromarray((255 * (field - field.min()) / np.ptp(field)).astype(np.uint8))
        picture.save(tmp_path / f"{n}.png")
        if n < 3:
            picture.crop((4, 12, 186, 217)).save(tmp_path / f"{n}cut.jpg")
    cohort, opened, open_picture = read_cohort(tmp_path), [], PIL.Image.open
    monkeypatch.setattr(PIL.Image, "open", lambda path, **more: opened.append(path) or open_picture(path, **more))
    folds = [[subject["subject"][0] for subject in fold] for fold in held_out_folds(cohort, folds=3).values()]
    assert all(fold.count(n) in (0, 2) for fold in folds for n in "012")
    assert len({subject["patient"] for subject in cohort}) == 9
    assert len(remember(cohort, read_seen(None))["pictures"]) == len(opened) == 12
    for subject in cohort:
        subject["split"] = "test" if subject["subject"] == "1cut" else "train"
    with pytest.raises(InputError, match="1, 1cut have nearly the same scan, but the conflicting splits"):
        split_cohort(cohort)


def test_pictures_of_one_template_are_different_patients(tmp_path):
    template = gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 2)
    for n in range(8):
        picture = (200 * (template - template.min()) / np.ptp(template)).astype(np.uint8)
        picture[:4, 4 * n : 4 * n + 4] = 255
        PIL.Image.fromarray(picture).save(tmp_path / f"{n}.png")
    assert [len(fold) for fold in held_out_folds(read_cohort(tmp_path), folds=4).values()] == [2] * 4


def test_copies_are_one_patient_and_conflicting_labels_are_refused(tmp_path):
    for n in range(24):
        np.save(tmp_path / f"s{n}.npy", np.random.default_rng(n % 12).normal(size=(20, 6)))
    (tmp_path / "subjects.csv").write_text("subject,label\n" + "".join(f"s{n},{n % 2}\n" for n in range(24)))
    cohort = read_cohort(tmp_path)
    for part in [*held_out_folds(cohort, folds=3).values(), split_cohort(read_cohort(tmp_path))["validation"]]:
        numbers = {int(subject["subject"][1:]) for subject in part}
        assert numbers == {(n + 12) % 24 for n in numbers} != set()
    assert len({subject["patient"] for subject in cohort}) == 12
    cohort[0]["label"] = "1"
    with pytest.raises(InputError, match="s0, s12 have the same scan, but the conflicting labels 0 and 1"):
        split_cohort(cohort, target=ClassTarget(infer_classes(cohort)))

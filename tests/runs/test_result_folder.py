"""A result folder equals a fresh run's, plus its reader's corrections, whatever was run into it before."""

import errno
import itertools
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from custom.__main__ import main
from custom.data import write_phantom
from custom.data.names import safe_name
from custom.files import read_csv
from tests.commands import infer, metrics_of
from tests.releases import unpack

SCANS, NAMES = range(3), ["a", "b", "<c>", "007"]
PAGES_ONLY = {"report#sections": ["patient.patient_pages"]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A tiny segmenter, three cines and a damaged one."""
    root = unpack(2, tmp_path_factory.mktemp("folders"), "segmentation", "new_cines", "studies")
    write_phantom(root / "scans", len(SCANS), views=["sax"], frames=4, masks=None)
    (root / "scans" / "damaged.nii.gz").write_bytes(b"damaged")
    return root


def scan_file(root, scan):
    return root / "scans" / ("damaged.nii.gz" if scan is None else f"phantom00{scan + 1}/sax.nii.gz")


def write_table(root, table, people, **columns):
    """`people` has each name's scan."""
    rows = [{"subject": name, "sax": scan_file(root, scan)} for name, scan in people.items()]
    pd.DataFrame(rows).assign(ed_frame=1, es_frame=3, **columns).to_csv(table, index=False)
    return table


def segment(root, data, out, **settings):
    infer(root / "segmentation" / "run", data, out, **PAGES_ONLY | settings)
    return measured(out)


def measured(out):
    return read_csv(out / "measurements.csv").set_index("subject")


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*") if ".subjects" not in file.parts}


def correct(mask, saved_as=None, extra=1):
    """Draw `extra` voxels of LV into a corner of the first frame."""
    file = nib.load(mask)
    voxels = np.asarray(file.dataobj).copy()
    voxels[:extra, 0, 0, 0] = 3
    nib.save(nib.Nifti1Image(voxels, file.affine, file.header), saved_as or mask)
    return saved_as or mask


def test_any_order_of_changes_edits_copies_and_interruptions(root, tmp_path_factory):
    @cache
    def fresh(name, scan):
        folder = tmp_path_factory.mktemp("fresh")
        segment(root, write_table(root, folder / "subjects.csv", {name: scan}), folder / "out")
        return folder / "out"

    names, scans = st.sampled_from(NAMES), st.sampled_from([*SCANS, None])
    # After a change the command is run to its end, not at all, or until it has written so many files.
    runs = st.sampled_from(["whole", "whole", "none"]) | st.tuples(st.integers(0, 9), st.booleans())

    class Folder(RuleBasedStateMachine):
        @initialize()
        def begin(self):
            self.table, self.out = (tmp_path_factory.mktemp("lab") / name for name in ("subjects.csv", "out"))
            self.people, self.edits, self.current = {"a": 0, "b": 1}, {}, False  # edits: each file's scan
            self.run("whole")

        @rule(name=names, scan=scans, then=runs)
        def add_or_change(self, name, scan, then):
            if scan is None or scan not in self.people.values():
                self.people[name] = scan
            self.run(then)

        @rule(place=st.integers(0, 3), name=names, then=runs)
        def rename(self, place, name, then):
            if name not in self.people:
                self.people[name] = self.people.pop(self.pick(place))
            self.run(then)

        @rule(place=st.integers(0, 3), then=runs)
        def drop(self, place, then):
            if len(self.people) > 1:
                del self.people[self.pick(place)]
            self.run(then)

        @rule(place=st.integers(0, 3), ending=st.sampled_from([".nii.gz", ".nii"]), then=runs)
        def edit(self, place, ending, then):
            if not self.current:
                self.run("whole")
            name = self.pick(place)
            mask, scan = self.out / safe_name(name) / "sax_seg.nii.gz", self.people[name]
            if mask.exists() and safe_name(name) not in self.edited() and scan not in self.edits.values():
                self.edits[correct(mask, mask.with_name(f"sax_seg{ending}")).read_bytes()] = scan
            self.run(then)

        @rule(place=st.integers(0, 3), then=runs)
        def delete_results(self, place, then):
            if (folder := safe_name(self.pick(place))) not in self.edited():
                shutil.rmtree(self.out / folder, ignore_errors=True)
            self.run(then)

        @rule(then=runs)
        def copy(self, then):
            """Every file gets a new time, and our masks the newest."""
            self.out = shutil.copytree(self.out, tmp_path_factory.mktemp("copy") / "out", copy_function=shutil.copy)
            for mask in self.out.glob("*/*.nii.gz"):
                mask.touch()
            self.run(then)

        def teardown(self):
            if not getattr(self, "current", True):
                self.run("whole")

        def pick(self, place):
            return list(self.people)[place % len(self.people)]

        def edited(self):
            """The scan that each folder's correction was made for. None is ever lost, or doubled."""
            found = [(file.parent.name, file.read_bytes()) for file in self.out.glob("*/sax_seg.*")]
            assert sorted(content for _, content in found if content in self.edits) == sorted(self.edits)
            return {folder: self.edits[content] for folder, content in found if content in self.edits}

        def run(self, how):
            write_table(root, self.table, self.people)
            self.current = how == "whole"
            if how == "whole":
                with suppress(SystemExit):
                    segment(root, self.table, self.out)
                self.check()
            elif how != "none":
                written, replace = itertools.count(), Path.replace

                def fail(path, target):
                    if next(written) >= how[0]:
                        raise OSError(errno.ENOSPC, "full") if how[1] else KeyboardInterrupt
                    return replace(path, target)

                with patch.object(Path, "replace", fail), suppress(SystemExit):
                    segment(root, self.table, self.out)

        def check(self):
            edits, listed = self.edited(), {safe_name(name) for name in self.people}
            made_for = {name: edits.get(safe_name(name), scan) for name, scan in self.people.items()}
            good = {name: scan for name, scan in self.people.items() if scan is not None and made_for[name] == scan}
            errors = read_csv(self.out / "errors.csv")["subject"] if (self.out / "errors.csv").exists() else []
            assert set(errors) == self.people.keys() - good.keys()
            assert read_csv(self.out / "cohort.csv")["subject"].tolist() == list(self.people)
            # A correction follows its scan to a new name.
            assert not {scan for folder, scan in edits.items() if folder not in listed} & {
                scan for name, scan in good.items() if safe_name(name) not in edits
            }
            expected = {"run.json", "cohort.csv", *edits}.union(*(files_in(fresh(*one)) for one in good.items()))
            corrections = {name for name in files_in(self.out) if name.partition("/sax_seg.")[0] in edits}
            assert files_in(self.out) - {"errors.csv"} == expected | corrections
            if not good:
                return
            table, volumes = measured(self.out), read_csv(self.out / "volumes.csv").set_index("subject")
            assert table["edited"].to_dict() == {name: safe_name(name) in edits for name in good}
            assert list(table.index) == list(good) and metrics_of(self.out)["about"]["subjects"] == len(good)
            for name, scan in good.items():
                ours, theirs = (folder / safe_name(name) for folder in (self.out, fresh(name, scan)))
                if ours.name in edits:
                    more = volumes.loc[name, "lv"].iloc[0] - read_csv(theirs.parent / "volumes.csv")["lv"][0]
                    voxel = np.prod(nib.load(theirs / "sax_seg.nii.gz").header.get_zooms()[:3]) / 1000
                    assert more == pytest.approx(voxel, abs=1e-4)
                    assert "Edited by a user" in (ours / "report.html").read_text()
                else:
                    for file in ("sax_seg.nii.gz", "heart.json", "report.html"):
                        assert (ours / file).read_bytes() == (theirs / file).read_bytes()

    run_state_machine_as_test(Folder, settings=settings(max_examples=3, stateful_step_count=8))


def test_a_corrected_voxel_size_gives_a_fresh_runs_result_and_keeps_a_real_edit(root, tmp_path):
    for scan in (0, 1):
        voxels = np.asarray(nib.load(scan_file(root, scan)).dataobj)
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), tmp_path / f"{scan}.nii.gz")
    (table := tmp_path / "table.csv").write_text("subject,sax\na,0.nii.gz\nb,1.nii.gz\n")
    out = tmp_path / "out"
    segment(root, table, out, voxel_size="2x2x12")
    sitk.WriteImage(sitk.ReadImage(out / "a" / "0_seg.nii.gz"), out / "a" / "0_seg.nrrd")  # unchanged
    edit = correct(out / "b" / "1_seg.nii.gz").read_bytes()
    again, first = (segment(root, table, folder, voxel_size="3x3x12") for folder in (out, tmp_path / "fresh"))
    pd.testing.assert_series_equal(again.loc["a"], first.loc["a"])
    assert again["edited"].tolist() == [False, True] and (out / "b" / "1_seg.nii.gz").read_bytes() == edit


def test_subjects_from_another_dataset_dir_stay_unless_their_scan_has_a_new_name(root, tmp_path):
    out = tmp_path / "out"
    segment(root, write_table(root, tmp_path / "first.csv", {"a": 0, "typo": 1}), out)
    correct(out / "a" / "sax_seg.nii.gz")
    correct(out / "typo" / "sax_seg.nii.gz")
    table = segment(root, write_table(root, tmp_path / "second.csv", {"b": 1, "c": 2}), out)
    assert table["edited"].to_dict() == {"a": True, "b": True, "c": False} and not (out / "typo").exists()
    shutil.rmtree(out / "a")
    assert list(segment(root, tmp_path / "second.csv", out).index) == ["b", "c"]


def test_a_users_own_image_is_not_overwritten_by_that_of_a_dicom_scan(root, tmp_path):
    (tmp_path / "dicom").mkdir()
    (mine := tmp_path / "dicom" / "sax.nii.gz").write_text("mine")
    with pytest.raises(SystemExit, match=r"1 subjects failed.*sax\.nii\.gz is in the way"):
        segment(root, root / "studies", tmp_path)
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine" and len(measured(tmp_path)) == 2


def test_measure_leaves_out_a_deleted_subject_and_one_with_two_corrections_until_that_is_mended(root, tmp_path):
    segment(root, write_table(root, tmp_path / "table.csv", {"a": 0, "b": 1, "c": 2}), out := tmp_path / "out")
    shutil.rmtree(out / "a")
    beside = correct(out / "b" / "sax_seg.nii.gz", out / "b" / "sax_seg.nii", extra=2)
    correct(out / "b" / "sax_seg.nii.gz")
    with pytest.raises(SystemExit, match="different corrections"):
        main(["measure", str(out)])
    assert list(measured(out).index) == ["c"] and not (out / "b" / "report.html").exists()
    beside.unlink()
    main(["measure", str(out)])
    assert measured(out)["edited"].to_dict() == {"b": True, "c": False} and not (out / "errors.csv").exists()
    assert metrics_of(out)["about"]["subjects"] == 2 and "errors.csv" not in (out / "report.html").read_text()


def test_a_folder_of_format_2_is_measured_and_segmented_again_with_its_one_correction(root, tmp_path):
    out = unpack(2, tmp_path, "segmented") / "segmented"
    before, edit = measured(out), (out / "edited" / "sax_seg.nii.gz").read_bytes()
    main(["measure", str(out)])
    now = measured(out)
    pd.testing.assert_frame_equal(now.loc[["plain", "dicom"], list(before)], before.loc[["plain", "dicom"]])
    assert now.loc["edited", "edited"] and now.loc["edited", "rv_edv_ml"] == before.loc["edited", "rv_edv_ml"]

    table = pd.read_csv(root / "studies" / "subjects.csv")
    table = table.assign(sax=[root / "studies" / path for path in table["sax"]])
    table.replace({"plain": "renamed"}).to_csv(tmp_path / "subjects.csv", index=False)
    after = segment(root, tmp_path / "subjects.csv", out)
    assert after["edited"].to_dict() == {"renamed": False, "edited": True, "dicom": False}
    assert not (out / "plain").exists() and (out / "edited" / "sax_seg.nii.gz").read_bytes() == edit

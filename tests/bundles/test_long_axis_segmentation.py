import tarfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import default_collate

from custom.data import write_phantom
from custom.data.outlines import LONG_AXIS
from custom.heart.measures import MEASURES
from custom.metrics.overlap import dice
from custom.transforms import RandLongAxisPatchd
from custom.weights import long_axis_network
from tests.commands import BUNDLES, evaluate, infer, metrics_of, train

NAME = "cardiac_segmentation"
STARTER = BUNDLES / NAME
LONG = [name for name, measure in MEASURES.items() if measure.of_long_axes]
NO_PLOTS = {"report#sections": []}


def weights(bundle, name):
    return torch.load(bundle / "models" / f"{name}.pt")


def same(first, second):
    return all(value.equal(second[key]) for key, value in first.items())


def test_the_starter_outlines_and_measures_real_long_axes_as_their_contours_do(real_data, tmp_path):
    folder = real_data / "cardiac" / "bivme_long_axis"
    row = {view: folder / f"{view}.nii.gz" for view in ("2ch", "4ch")}
    row |= {f"mask_{view}": folder / f"{view}_gt.nii.gz" for view in row}
    pd.DataFrame([row | {"subject": "a"}]).to_csv(tmp_path / "subjects.csv", index=False)
    out = evaluate(STARTER, tmp_path / "subjects.csv", tmp_path / "out", **NO_PLOTS)
    scores = pd.read_csv(out / "structure_scores.csv").groupby(["view", "structure"])["dice"].mean()
    assert len(scores) == 8 and scores.min() > 0.8 and scores[:, "lv"].min() > 0.93
    found, true = (pd.read_csv(out / f"{name}.csv").iloc[0] for name in ("measurements", "reference_measurements"))
    limits = pd.Series({"gls_pct": 2, "lv_ef_biplane": 5, "la_max_ml": 0.15 * true["la_max_ml"]})
    assert ((found[limits.index] - true[limits.index]).abs() < limits).all()


def test_a_study_of_long_axes_alone_gets_masks_measures_and_a_page(real_data, tmp_path, faults_of):
    with tarfile.open(real_data / "cardiac" / "mvnet_long_axis_dicom" / "study.tar.xz") as archive:
        archive.extractall(tmp_path / "study", filter="data")
    out = infer(STARTER, tmp_path / "study", tmp_path / "out", dicom=True)
    row = pd.read_csv(out / "measurements.csv").iloc[0]
    assert row[LONG].notna().all() and pd.isna(row["flags"]) and pd.isna(row["lv_ef"])
    curves = pd.read_csv(out / "volumes.csv").query("view == '4ch'")
    assert curves["strain_pct"].min() == pytest.approx(row["gls_pct"], abs=2)
    assert curves["ra"].max() == pytest.approx(row["ra_max_cm2"])
    page = out / row["subject"] / "report.html"
    assert page.read_text().count('class="beat"') == 2 and "Longitudinal strain (%)" in page.read_text()
    assert len(list(page.parent.glob("dicom/4ch_seg_*.dcm"))) == 30 and faults_of(page) == []


def test_a_short_axis_slice_named_4ch_gives_no_number(real_data, tmp_path):
    cine = nib.load(real_data / "cardiac" / "acdc_cine_cropped" / "patient001" / "patient001_4d.nii.gz")
    nib.save(cine.slicer[:, :, 1:2], tmp_path / "4ch.nii.gz")
    out = infer(STARTER, tmp_path / "4ch.nii.gz", tmp_path / "out", **NO_PLOTS)
    row = pd.read_csv(out / "measurements.csv").iloc[0]
    assert row["flags"] == "4ch_no_ventricle" and row[LONG].isna().all()


def test_masks_without_atria_tune_the_long_axis_network_alone_and_it_keeps_the_atria(tmp_path):
    cohort = write_phantom(tmp_path / "data", subjects=3, views=["4ch"], frames=4, masks="ed_es")
    run = train(NAME, cohort, tmp_path / "run", pretrained=str(STARTER), epochs=1, steps_per_epoch=15, **NO_PLOTS)
    assert same(weights(run, "model"), weights(STARTER, "model"))
    (subject,) = pd.read_csv(run / "scores.csv")["subject"]
    truth, found = np.asarray(nib.load(cohort / subject / "4ch_gt.nii.gz").dataobj)[..., 0], []
    for number, bundle in enumerate((STARTER, run)):
        out = infer(bundle, cohort / subject / "4ch.nii.gz", tmp_path / str(number), **NO_PLOTS)
        found.append(np.asarray(nib.load(out / "4ch" / "4ch_seg.nii.gz").dataobj)[..., 0])
    before, after = (np.mean([dice(mask == label, truth == label) for label in (1, 2, 3)]) for mask in found)
    assert after > before
    draw = RandLongAxisPatchd(drawn_share=1).set_random_state(1)
    hearts = default_collate([draw({LONG_AXIS: True}) for _ in range(16)])
    outlined = long_axis_network(run).eval()(hearts["image"]).argmax(1).numpy()
    assert all(dice(outlined == atrium, hearts["target"].argmax(1).numpy() == atrium) > 0.8 for atrium in (4, 5))
    assert set(metrics_of(run)["structures"]) == {"rv", "myocardium", "lv"}


def test_the_overlay_trains_new_weights_on_drawn_hearts(tmp_path):
    cohort = write_phantom(tmp_path / "data", subjects=2, views=["sax", "2ch"], frames=2)
    settings = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "precision": "float32", **NO_PLOTS}
    run = train(NAME, cohort, tmp_path / "run", "long_axes.json", **settings)
    assert weights(run, "long_axes")["bottom.first.1.num_batches_tracked"] == 2
    assert (STARTER / "models" / "long_axes.pt").stat().st_size < 10_000_000

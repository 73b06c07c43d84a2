"""The segmentation bundle in MONAI Label's own `monaibundle` app, over HTTP."""

import nibabel as nib
import numpy as np
import pytest

from custom.data import write_phantom
from custom.files import read_csv, read_json, write_json
from custom.shipped import copy_bundle
from tests.commands import infer
from tests.label.client import Refused, label_server, oblique_copy, voxels
from tests.label.limits import check_limits

pytestmark = pytest.mark.whole_system

MODEL = "cardiac_segmentation"


def test_stock_app_segments_and_trains(starter, tmp_path):
    phantom, studies = write_phantom(tmp_path / "phantom", 3, views=["sax"], frames=2), tmp_path / "studies"
    (studies / "labels" / "final").mkdir(parents=True)
    for name in ("phantom001", "phantom002", "phantom003"):
        scan = oblique_copy(studies / f"{name}.nii.gz", phantom / name / "sax.nii.gz", frame=0)
        oblique_copy(studies / "labels" / "final" / scan.name, phantom / name / "sax_gt.nii.gz", frame=0)
    # The app can only set the number of epochs, so their length is set in the bundle.
    copy_bundle(starter, short := tmp_path / MODEL)
    config = short / "configs" / "train.json"
    write_json(config, read_json(config) | {"steps_per_epoch": 2, "batch_size": 2})

    def as_slicer_would(kind):
        config = server.get("/info/")[kind][MODEL]["config"]
        return {name: value[0] if isinstance(value, list) else value for name, value in config.items()}

    def check_against_command_line(bundle, out):
        mask = server.infer(MODEL, "phantom003", **as_slicer_would("models"), result_dtype="uint8", client_id="me")[0]
        expected = infer(bundle, scan, tmp_path / out, **{"report#sections": []}) / "phantom003/phantom003_seg.nii.gz"
        np.testing.assert_array_equal(voxels(mask), voxels(expected))
        np.testing.assert_allclose(nib.load(mask).affine, nib.load(scan).affine, atol=1e-3)
        return voxels(mask)

    with label_server(studies, tmp_path, "--stock", "--bundle", short) as server:
        assert server.get("/info/")["models"][MODEL]["labels"] == {"rv": 1, "myocardium": 2, "lv": 3}
        check_limits(server, MODEL, "phantom003", scan, tmp_path)
        for name, file in [("../outside", scan), ("phantom001", scan), ("datastore_v2.json", tmp_path / "bare")]:
            (tmp_path / "bare").write_text("{}")
            with pytest.raises(Refused, match=r"plain name|already|cannot list"):
                server.send("PUT", "/datastore/", {}, {"file": file}, image=name)
        before = check_against_command_line(starter, "before")
        server.train_now(MODEL, **as_slicer_would("trainers") | {"max_epochs": 2, "val_split": 0.3})
        [run] = server.work.glob(f"stock_app/model/{MODEL}/output/*/run")
        after = check_against_command_line(run, "after")

    assert before.any() and after.any() and (before != after).any()
    assert read_csv(run / "splits.csv")["split"].tolist() == ["train", "train", "validation"]
    assert len(read_csv(run / "history.csv")) == 2
    assert (run.parent / "replaced.pt").read_bytes() == (starter / "models" / "model.pt").read_bytes()

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.data import read_cohort, write_connectomes
from custom.data.confounds import read_confounds
from custom.errors import InputError
from custom.transforms import EncodeCovariatesd, LoadConnectomed, LoadFMRId, describe_inputs, infer_covariates
from custom.transforms.correlations import alff, denoised, pearson


def cohort_of(*paths, **facts):
    return [{"subject": p.stem, "scans": [{"source": str(p)}], "covariates": {}, **facts} for p in paths]


def saved(path, array):
    np.save(path, array)
    return path


def test_alff_puts_a_tone_in_its_band_at_any_repetition_time():
    for tr in (0.8, 2.5):
        seconds = np.arange(0, 400, tr)[:, None]
        features = alff(np.sin(2 * np.pi * seconds * [0.02, 0.05]), tr)
        np.testing.assert_allclose(features, [[2, 0, 1], [0, 2, 1]], atol=1e-6)


@given(st.integers(10, 60), st.integers(3, 20), st.floats(1e-3, 1e4))
def test_edges_ignore_units_and_constant_regions(frames, regions, gain):
    series = np.random.default_rng(frames).normal(size=(frames, regions))
    series[:, 1] = 0.1
    live = np.arange(regions) != 1
    edges = pearson(series)
    np.testing.assert_allclose(edges[live][:, live] + np.eye(regions - 1), np.corrcoef(series[:, live].T), atol=1e-9)
    assert not edges[1].any()
    np.testing.assert_allclose(pearson(denoised(gain * series + 5, 2)), pearson(denoised(series, 2)), atol=1e-6)
    np.testing.assert_allclose(alff(gain * series + 5, 2), alff(series, 2), atol=1e-6)


def test_orientation_is_found_even_when_every_series_has_one_length(tmp_path):
    cohort = read_cohort(write_connectomes(tmp_path, 16, frames=40))
    before = LoadFMRId(inputs := describe_inputs(cohort))(cohort[0])["image"]
    assert (inputs["modality"], inputs["encoder"], inputs["shape"]) == ("fmri", "tangent", [1, 16, 19])
    for path in (tmp_path / "series").iterdir():
        np.save(path, np.load(path).T)
    assert describe_inputs(cohort)["shape"] == [1, 16, 19]
    torch.testing.assert_close(LoadFMRId(inputs)(cohort[0])["image"], before)


def test_a_square_series_follows_its_cohort(tmp_path):
    series = [np.random.default_rng(n).normal(size=(n, 12)) for n in (12, 20, 30, 40)]
    cohort = cohort_of(*(saved(tmp_path / f"{len(one)}.npy", one.T) for one in series))
    graph = LoadFMRId(describe_inputs(cohort), denoise=False)(cohort[0])["image"]
    np.testing.assert_allclose(graph[0], pearson(series[0]), atol=1e-6)


def test_faulty_series_are_refused_with_the_mend(tmp_path):
    series = np.random.default_rng(0).normal(size=(30, 6))
    load = LoadFMRId(describe_inputs(cohort_of(saved(tmp_path / "a.npy", series), tr=2.0)))
    holed = series.copy()
    holed[3, 2] = np.nan
    for array, tr, cause in [
        (series, None, "--tr"),
        (series, 2000, "milliseconds"),
        (series[:, :5], 2, "6 regions"),
        (series[:8], 2, "8 time points"),
        (holed, 2, "region 3 at time point 4"),
        (0 * series, 2, "varies"),
    ]:
        with pytest.raises(InputError, match=cause):
            load({"image": saved(tmp_path / "b.npy", array), "tr": tr})


def test_bold_region_outside_the_view_keeps_its_place_and_confounds_go(tmp_path):
    rng, atlas = np.random.default_rng(0), np.zeros((16, 4, 4), np.int16)
    atlas[:4], atlas[4:8], atlas[8:12], atlas[12:] = 3, 20, 40, 10
    nib.save(nib.Nifti1Image(atlas, np.eye(4)), tmp_path / "atlas.nii.gz")
    signals, motion = rng.normal(size=(3, 80)), rng.normal(size=80)
    signals[2] = signals[0]
    voxels = np.repeat(signals + 5 * motion, 2, axis=0)[:, None, None] * np.ones((1, 2, 2, 1)) + 100
    bold = nib.Nifti1Image(voxels.astype(np.float32), nib.affines.from_matvec(2 * np.eye(3), [0.4] * 3))
    bold.header["pixdim"][4] = 2
    nib.save(bold, tmp_path / "bold.nii.gz")
    confounds = {"trans_x": motion, "trans_x_derivative1": np.r_[np.nan, np.diff(motion)], "global_signal": signals[0]}
    pd.DataFrame(confounds).to_csv(tmp_path / "confounds.tsv", sep="\t", na_rep="n/a", index=False)
    (cohort,) = [cohort_of(tmp_path / "bold.nii.gz")]
    with pytest.raises(InputError, match="--atlas"):
        describe_inputs(cohort)
    inputs = describe_inputs(cohort, atlas=str(tmp_path / "atlas.nii.gz"))
    assert (inputs["shape"], inputs["names"]) == ([1, 4, 7], ["3", "10", "20", "40"])
    load = LoadFMRId(inputs, str(tmp_path / "atlas.nii.gz"), denoise=False)
    assert load(cohort[0])["image"][0, 0, 2] > 0.9
    graph = load(cohort[0] | {"confounds": str(tmp_path / "confounds.tsv")})["image"][0]
    assert not graph[1].any()
    assert graph[0, 3] > 0.99
    assert abs(graph[0, 2]) < 0.3


def test_every_form_of_a_connectome_gives_one_graph(tmp_path):
    upper, names = np.triu(np.random.default_rng(0).integers(1, 99, (6, 6)), 1), list("abcdef")
    full = pd.DataFrame(upper + upper.T, names, names)
    full.to_csv(tmp_path / "named.csv")
    full.iloc[::-1, ::-1].to_csv(tmp_path / "reordered.csv")
    full.where(upper > 0).to_csv(tmp_path / "blanks.csv")
    rows = (" ".join(map(str, row[: n + 1])) for n, row in enumerate(full.to_numpy()))
    (tmp_path / "ragged.txt").write_text("\n".join(rows))
    saved(tmp_path / "upper.npy", upper)
    inputs = describe_inputs(cohort_of(tmp_path / "named.csv"))
    assert (inputs["modality"], inputs["encoder"], inputs["names"]) == ("connectome", "edges", names)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(LoadConnectomed(inputs)({"image": path})["image"][0], full, err_msg=path.name)


def test_regions_are_matched_by_name_and_counters_are_none(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 10)), columns=list("abcdefghij"))
    frame.to_csv(tmp_path / "a.csv", index=False)
    load = LoadFMRId(describe_inputs(cohort_of(tmp_path / "a.csv")), denoise=False)

    def edges(table):
        table.to_csv(tmp_path / "b.csv", index=False)
        return load({"image": tmp_path / "b.csv"})["image"][0]

    for same in (frame.iloc[:, ::-1].rename(columns=str.upper), frame.assign(x=np.arange(30) * 0.72)):
        np.testing.assert_allclose(edges(same), pearson(frame.to_numpy()), atol=1e-6)
    np.testing.assert_allclose(edges(frame.drop(columns="c")), pearson(frame.assign(c=0).to_numpy()), atol=1e-6)
    with pytest.raises(InputError, match="the region 'z'"):
        edges(frame.rename(columns={"c": "z"}))


def test_another_atlas_is_refused_when_its_length_is_the_model_s_regions(tmp_path):
    random = np.random.default_rng(0)
    load = LoadFMRId(describe_inputs(cohort_of(saved(tmp_path / "a.npy", random.normal(size=(50, 20))))))
    other = random.normal(size=(20, 40)).cumsum(0)
    with pytest.raises(InputError, match="20 time points of 40 regions"):
        load({"image": saved(tmp_path / "b.npy", other)})
    with pytest.raises(InputError, match="edges among 20 regions"):
        load({"image": saved(tmp_path / "b.npy", random.normal(size=190))})


@pytest.mark.parametrize("diagonal", [0, np.nan, np.inf, 7.25])
def test_fisher_z_becomes_r(tmp_path, diagonal):
    random = np.random.default_rng(0)
    r = pearson(random.normal(size=(40, 2)) @ random.normal(size=(2, 12)) + 0.5 * random.normal(size=(40, 12)))
    paths = (
        saved(tmp_path / "r.npy", r + np.eye(12)),
        saved(tmp_path / "z.npy", np.arctanh(r) + np.diag([diagonal] * 12)),
    )
    for trained in paths:
        load = LoadConnectomed(describe_inputs(cohort_of(trained)))
        for path in paths:
            np.testing.assert_allclose(load({"image": path})["image"][0], r, atol=1e-6)
    with pytest.raises(InputError, match="reads correlations"):
        load({"image": saved(tmp_path / "counts.npy", np.abs(r) * 900)})


def test_confounds_under_early_names_and_unknown_ones(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 5))
    names = {"early": "GlobalSignal WhiteMatter X RotX tCompCor00", "own": "a confound_1 Confound2 confounder b"}
    for name, header in (names | {"unknown": "a b c x y"}).items():
        np.savetxt(tmp_path / f"{name}.txt", values, header=header, comments="")
    for name in names:
        np.testing.assert_allclose(read_confounds(tmp_path / f"{name}.txt"), values[:, 1:4])
    with pytest.raises(InputError, match="no known column, only a, b"):
        read_confounds(tmp_path / "unknown.txt")


def test_ready_correlations_get_the_tangent_encoder(tmp_path):
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(8, 30)))
    assert describe_inputs(cohort_of(saved(tmp_path / "a.npy", matrix)))["encoder"] == "tangent"


def test_only_the_usual_columns_are_inferred_as_covariates():
    rows = [(30.0, "M", "a", 1.0), (None, "F", "a", 2.0), (50.0, None, "a", 2.0)]
    names = ("age", "sex", "site", "ados")
    cohort = [{"subject": str(row), "covariates": dict(zip(names, row, strict=True))} for row in rows]
    assert infer_covariates(cohort) == [{"name": "age"}, {"name": "sex", "levels": ["f", "m"]}]
    assert infer_covariates(cohort, "none") == []
    covariates = infer_covariates(cohort, "Age,ados:categorical")
    assert covariates == [{"name": "age"}, {"name": "ados", "levels": ["1", "2"]}]
    encode = EncodeCovariatesd(covariates)
    assert encode(cohort[2])["covariate_values"].tolist() == [50, 1]
    assert encode({"covariates": {"ados": 7.0}})["covariate_values"].isnan().all()
    with pytest.raises(InputError, match="'iq' is not among"):
        infer_covariates(cohort, ["iq"])

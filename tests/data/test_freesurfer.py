import pandas as pd
import pytest
import torch

from custom.data import read_cohort
from custom.data.content import find_copies
from custom.data.identity import already_seen, read_seen, remember
from custom.errors import InputError
from custom.transforms import LoadMeasuresd, describe_inputs
from tests.brain_tables import write_tables


@pytest.fixture
def folder(tmp_path):
    return write_tables(tmp_path / "tables", 8)


def table(file):
    return pd.read_csv(file, sep="\t", index_col=0)


def loaded(folder, inputs):
    return {subject["subject"]: LoadMeasuresd(inputs)(subject)["image"] for subject in read_cohort(folder)}


def test_tables_are_joined_by_subject(folder):
    cohort = read_cohort(folder, labelled=True)
    assert cohort[3]["measures"]["Left-Caudate"] == table(folder / "aseg.tsv").loc["s003", "Left-Caudate"]
    assert cohort[3]["measures"]["rh_insula_thickness"] == table(folder / "rh.txt").loc["s003", "rh_insula_thickness"]
    assert (cohort[3]["label"], list(cohort[3]["covariates"])) == ("patient", ["age", "site"])
    inputs = describe_inputs(cohort)
    assert (inputs["modality"], inputs["head_size"], inputs["shape"]) == ("freesurfer", "SupraTentorialVol", [1, 26])


@pytest.mark.parametrize("corner", ["lh.aparc.thickness", "lh.aparc.a2009s.thickness", "lh.BA_exvivo.thickness"])
def test_a_region_that_starts_like_an_atlas_is_a_measure(tmp_path, corner):
    names = [f"lh_{name}_thickness" for name in ("bankssts", "BA1_exvivo", "BA44_exvivo", "cuneus", "insula")]
    pd.DataFrame([[2.5] * 5], pd.Index(["s1"], name=corner), names).to_csv(tmp_path / "lh.txt", sep="\t")
    assert read_cohort(tmp_path)[0]["measures"] == dict.fromkeys(names, 2.5)


SAVED = {
    "shuffled": lambda t, f: t.iloc[::-1, ::-1].to_csv(f, sep="\t"),
    "spaces": lambda t, f: t.to_csv(f, sep=" "),
    "semicolons": lambda t, f: t.to_csv(f, sep=";", decimal=","),
    "transposed": lambda t, f: t.T.to_csv(f, sep="\t", index_label=t.index.name),
    "paths": lambda t, f: t.rename(index="/study/{}/".format).to_csv(f, sep="\t"),
    "version 7": lambda t, f: t.rename(columns=lambda name: name.replace("-Proper", "")).to_csv(f, sep="\t"),
    "from R": lambda t, f: t.rename(columns=lambda name: name.replace("-", ".")).to_csv(f, sep=" ", index_label=False),
    "Excel": lambda t, f: (f.unlink(), t.to_excel(f.with_suffix(".xlsx"))),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_table_saved_another_way_gives_the_same_input(folder, save):
    inputs = describe_inputs(read_cohort(folder))
    before = loaded(folder, inputs)
    save(table(folder / "aseg.tsv"), folder / "aseg.tsv")
    torch.testing.assert_close(loaded(folder, inputs), before)


def test_one_table_may_hold_measures_and_labels(folder, tmp_path):
    merged = pd.read_csv(folder / "subjects.csv", index_col=0).join(table(folder / "aseg.tsv"))
    merged.to_csv(tmp_path / "all.csv")
    subject = read_cohort(tmp_path / "all.csv", labelled=True)[1]
    assert (subject["label"], list(subject["covariates"]), len(subject["measures"])) == ("patient", ["age", "site"], 15)


def test_a_larger_head_changes_only_that_one_measure(folder):
    inputs = describe_inputs(cohort := read_cohort(folder))
    larger = {name: value * (1 if "thickness" in name else 1.3) for name, value in cohort[0]["measures"].items()}
    load = LoadMeasuresd(inputs)
    growth = torch.tensor([[1.3 if name == "SupraTentorialVol" else 1 for name in inputs["measures"]]])
    torch.testing.assert_close(load({"measures": larger})["image"], growth * load(cohort[0])["image"])


def test_what_is_missing_is_named(folder):
    inputs = describe_inputs(read_cohort(folder))
    thickness = table(folder / "lh.txt").drop(index="s002")
    thickness.loc["s001", "lh_insula_thickness"] = 0
    thickness.to_csv(folder / "lh.txt", sep="\t")
    cohort, load = read_cohort(folder), LoadMeasuresd(inputs)
    assert load(cohort[1])["image"][0, inputs["measures"].index("lh_insula_thickness")] == -1
    with pytest.raises(InputError, match="no table gives its lh_cuneus_thickness"):
        load(cohort[2])


def test_two_values_of_one_measure_are_refused(folder):
    (table(folder / "lh.txt") + 0.1).to_csv(folder / "lh_dkt.txt", sep="\t")
    with pytest.raises(InputError, match="s000 has a second value of lh_cuneus_thickness"):
        read_cohort(folder)


def test_an_id_that_lost_its_zeros_in_one_table_is_still_one_subject(folder):
    before = read_cohort(folder)
    table(folder / "aseg.tsv").rename(index="00{}".format).to_csv(folder / "aseg.tsv", sep="\t")
    after = read_cohort(folder)
    assert [(s["subject"], s["measures"]) for s in after] == [(f"00{s['subject']}", s["measures"]) for s in before]


def test_subjects_are_known_by_their_own_row(folder):
    cohort = read_cohort(folder)
    copy = cohort[0] | {"subject": "other", "patient": "other"}
    assert find_copies([*cohort, copy]) == [[cohort[0], copy]]
    assert already_seen([copy, *cohort[4:]], remember(cohort[:4], read_seen())) == ["other"]

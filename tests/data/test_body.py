"""Heights, weights, ages and sexes in the headings and units of real tables."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from custom.data.body import body_of, with_units
from custom.data.subject import Subject
from custom.data.tables.rows import annotate, read_rows


def bodies(tmp_path, text, header=None, **options):
    (path := tmp_path / "table.csv").write_text(text, "utf-8")
    subjects = []
    for row in read_rows(path, **options):
        subjects.append(Subject(subject="p", patient="p", scans=[], covariates=dict(header or {})))
        annotate(subjects[-1], row)
    assert not any("error" in subject for subject in subjects)
    return [body_of(subject["covariates"]) for subject in subjects]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Gender;Height (cm);Weight (lb);PatientAge", "F;160;154.3;034Y"),
        ("Sex (1=M, 2=F);height_m;weight_kg;age_months", "2;1,60;70;408"),
        ("Sex (male=1, female=0);height_in;Weight in pounds;Age at scan [days]", "0;63;154.3;12418"),
        ("sex;height;weight;age", "female;5'3\";11 st 0.3 lb;34 years"),
        ("is_male;height_ft;height_in;weight_st;age_years;age_months", "0;5;3;11.02;34;0"),
        ("Geschlecht;Körpergröße (cm);Gewicht;Alter (Jahre)", "w;160;70,0;34"),
        ("Sexe;Taille;Poids (g);Âge (mois)", "Femme;1m60;70000;408"),
        ("Sexo;Talla (m);Peso (libras);Edad", "Mujer;1.6;154.3;34 años"),
        ("性别;身高(cm);体重(公斤);年龄", "女;160;70;34岁"),
        ("Пол;Рост, см;Вес, кг;Возраст", "ж;160;70;34"),
        ("PatientSex;PatientSize;PatientWeight;baseline_age;age", "F;1.6;70;30;34"),
        ("sex;Height (cm);Weight (kg);Weight (lb);age", "F;63 in;70;154;34"),
    ],
)
def test_one_woman_however_she_is_written_down(tmp_path, headings, cells):
    (body,) = bodies(tmp_path, f"subject;{headings}\np;{cells}")
    assert body[:3] == pytest.approx((160, 70, 34), abs=0.2)
    assert body[3:] == ("female", [])


def test_a_column_keeps_its_unit_when_the_user_names_it(tmp_path):
    (body,) = bodies(tmp_path, "subject,Weight (lb)\np,154.3", columns={"weight": "Weight (lb)"})
    assert body.weight == pytest.approx(70, abs=0.02)


def test_the_table_replaces_a_dicom_header(tmp_path):
    (body,) = bodies(tmp_path, "subject,Weight (lb),gender\np,154.3,female", {"weight": 90.0, "sex": "M", "age": 50.0})
    assert body == (None, pytest.approx(70, abs=0.02), 50, "female", [])


def test_what_is_doubtful_or_something_else_gives_no_number(tmp_path):
    others = "birth weight,height (z score),weight (%),image height,age at onset,brain age,gender"
    assert bodies(tmp_path, f"subject,{others}\np,3,1,50,224,20,41,1") == [(None, None, None, None, [])]
    (body,) = bodies(tmp_path, "subject,weight,Weight (lb),sex,gender\np,70,200,M,F")
    assert body[:4] == (None, None, None, None)
    assert "weight and weight_(lb) disagree" in body.doubts[0]


def test_m_is_a_woman_in_spanish_and_a_man_in_dutch(tmp_path):
    for text in ("sexo\na,H\nb,M", "sexo\na,M\nb,F", "geslacht\na,M\nb,V"):
        assert [body.sex for body in bodies(tmp_path, f"subject,{text}")] == ["male", "female"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 7), st.integers(0, 11), st.sampled_from(["{}'{}\"", "{}' {}", "{} ft {} in", "{}′{}″"]))
def test_feet_and_inches(feet, inches, spelling):
    assert with_units("height", spelling.format(feet, inches)) == pytest.approx(2.54 * (12 * feet + inches))

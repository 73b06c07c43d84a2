from custom.runs.record import changed_settings


def test_a_list_typed_with_commas_is_the_setting_that_was_saved():
    saved = {"format": 3, "settings": {"covariates": ["age", "sex"]}}
    assert not changed_settings(saved, {"format": 3, "settings": {"covariates": ("age", "sex")}})
    assert changed_settings(saved, {"format": 3, "settings": {"covariates": ("age", "site")}})

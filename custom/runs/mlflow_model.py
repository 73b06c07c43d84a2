"""A trained bundle as an MLflow model. This file is copied into each logged model, in place of a pickle."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from custom.runs import predict


class BundleModel(PythonModel):
    """`predict` takes a path, a list of paths or a cohort table, and gives a row a subject."""

    # MLflow holds inputs to a type hint, and none fits all of these. Without this it warns that there is none.
    _skip_type_hint_validation = True

    def predict(self, context: Any, model_input, params: Any = None) -> Any:  # type: ignore[no-untyped-def]  # noqa: ANN001
        return predict(context.artifacts["bundle"], model_input, (params or {}).get("output_dir") or None)


set_model(BundleModel())

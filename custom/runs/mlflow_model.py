"""A trained bundle as an MLflow model. This file is copied into each logged model, in place of a pickle."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from custom.runs import predict


class BundleModel(PythonModel):
    """`predict` takes a path, a list of paths or a cohort table, and gives a row a subject."""

    # MLflow would otherwise hold inputs to the type hints.
    _skip_type_hint_validation = True

    def predict(self, context: Any, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return predict(context.artifacts["bundle"], model_input, (params or {}).get("output_dir") or None)


set_model(BundleModel())

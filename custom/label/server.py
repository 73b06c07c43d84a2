"""MONAI Label's own web application, which tells a client what it did wrong."""

import sys

from fastapi import Request
from fastapi.responses import JSONResponse
from monailabel.app import app
from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.utils.app import app_instance

from custom.errors import InputError

__all__ = ["app"]

# The only middleware lets every web page in the user's browser read from this server, which has no login.
app.user_middleware.clear()


@app.exception_handler(InputError)
@app.exception_handler(MONAILabelException)
def _mistake(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": getattr(error, "msg", None) or str(error)}, status_code=400)


try:
    app_instance()
except InputError as error:
    sys.exit(f"error: {error}")

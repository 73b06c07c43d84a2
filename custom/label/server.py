"""MONAI Label's endpoints, for our app or its own, behind the checks of `guard`."""

import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from monailabel.app import lifespan
from monailabel.endpoints import activelearning, batch_infer, datastore, infer, info, logs, model, session, train
from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.utils.app import app_instance
from monailabel.utils.others.generic import file_checksum
from starlette.datastructures import UploadFile

from custom.data.subject import files_of
from custom.errors import InputError
from custom.label import guard
from custom.label.datastore import CineDatastore
from custom.local import foreign

try:
    served = app_instance()
except InputError as error:
    sys.exit(f"error: {error}")
store = served.datastore()
STOCK = not isinstance(store, CineDatastore)


def _check_image(image: str) -> None:
    """An image is named by its ID, or by its path if it is one of the studies."""
    if image in store.list_images() and not (STOCK and os.path.exists(image)):  # noqa: PTH110 - there a path wins
        return
    if Path(image).is_absolute() and "\0" not in image:
        path = Path(os.path.realpath(image))
        folders = [served.studies] if STOCK else [served.studies, store.studies.uploads, store.folder / "frames"]
        if any(path.is_relative_to(Path(folder).resolve()) for folder in folders):
            return
        if not STOCK and any(Path(image) == Path(file) for s in store.studies.all for file in files_of(s.scan)):
            return
    raise InputError(f"There is no image {image!r} among the studies. GET /datastore/?output=all lists them.")


async def _check(request: Request) -> None:
    path, method, query = request.scope["path"], request.method, request.query_params
    area, form = path.split("/")[1], await request.form()
    uploads = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
    for upload in uploads:
        several = area == "session" and len(uploads) > 1
        guard.check_upload(upload.filename or "", await upload.read(), scans_only=STOCK or several)
        await upload.seek(0)
    for kind in ("tag", "session_id"):
        guard.check_name(kind, query.get(kind, ""))
        guard.check_name(kind, request.path_params.get(kind, ""))

    if area == "infer":
        guard.check_settings(form.get("params"), _check_image)
        # A client may label its upload with any name, which is then not looked up.
        sent = isinstance(form.get("file"), UploadFile) or served.sessions().get_session(query.get("session_id", ""))
        if not sent:
            _check_image(query.get("image", ""))
    elif area in ("train", "batch") and method == "POST" and await request.body():
        guard.check_settings(await request.body(), _check_image)
        # Slicer sends an empty one, for which MONAI would build all of the config at once, in no order.
        (await request.json() or {}).pop("run_id", None)
    elif area == "session" and query.get("uncompress", "false").lower() not in ("false", "0"):
        raise InputError("This server unpacks no archives. Send the files themselves.")
    elif area == "model" and method != "GET":
        raise InputError("A client cannot change the weights. Start the server with another --bundle.")
    elif path in ("/datastore/", "/datastore/image") and method == "DELETE":
        raise InputError("This server deletes no scans. Take the file out of the studies, and start it again.")
    elif path in ("/datastore/", "/datastore/image") and STOCK:
        for upload in uploads:
            _check_new_study(Path(upload.filename or ""), query.get("image"))


def _check_new_study(file: Path, name: str | None) -> None:
    """The stock app copies an upload into the studies, over whatever has its name."""
    ending = "".join(file.suffixes)
    if not ending.endswith((".nii", ".nii.gz", ".nrrd")):
        raise InputError(f"The stock app cannot list {file.name}. Send a NIfTI or NRRD file.")
    guard.check_name("image", name := name or file.name.replace(ending, ""))
    if any(other.name.lower().startswith(f"{name.lower()}.") for other in Path(served.studies).iterdir()):
        raise InputError(f"There is an image {name!r} already. Give this one another name.")


def _with_checksum(image_id: str, describe: Callable[[str], dict[str, Any]] = store.get_image_info) -> dict[str, Any]:
    """An image's facts with a checksum. Without it, a remote 3D Slicer shows whatever it once got under that name."""
    about = describe(image_id)
    return about | {"checksum": file_checksum(about["path"])} if about else about


store.get_image_info = _with_checksum

# Left out are the proxy, the whole-slide and scoring endpoints, and OHIF, none of which our bundles serve.
app = FastAPI(title="MONAILabel", docs_url="/", redoc_url="/docs", lifespan=lifespan)
for endpoint in (info, model, infer, batch_infer, train, activelearning, datastore, logs, session):
    app.include_router(endpoint.router, dependencies=[Depends(_check)])


@app.middleware("http")
async def _only_own(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    reason = foreign(request.headers)
    return JSONResponse({"detail": reason}, status_code=403) if reason else await answer(request)


@app.exception_handler(InputError)
@app.exception_handler(MONAILabelException)
def _mistake(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": getattr(error, "msg", None) or str(error)}, status_code=400)

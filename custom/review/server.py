"""The review page's server. It answers only this machine and its own pages."""

import contextlib
import os
import signal
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from filelock import FileLock, Timeout

from custom.data.names import safe_name
from custom.errors import InputError
from custom.files import Ledger, plain
from custom.local import ADDRESS, foreign, listen
from custom.results.collecting import SubjectsFailed
from custom.results.edits import is_current
from custom.results.hearts import PAGE
from custom.results.mask_files import RECORD
from custom.review import showing
from custom.review.pictures import outlines
from custom.review.publishing import MARKER, Publisher
from custom.review.requests import Action
from custom.review.study import OpenStudy, Outdated
from custom.runs.folder import hold
from custom.runs.older_results import adopt_results
from custom.studies.measuring import measure_folder, require_results

_OPEN_STUDIES = 3  # each holds its cines in memory
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
# A patient's page is one file with its own scripts. It is kept from acting as the review page.
_OF_PAGE = "sandbox allow-scripts allow-modals; default-src 'unsafe-inline' data:; frame-ancestors 'none'"

_WITHOUT_LINKS = b"<style>a.screen { display: none } a[href^='..'] { all: unset; pointer-events: none }</style>"


class Desk:
    """A result folder's work list, and the studies that were opened last. One request at a time has a study."""

    def __init__(self, folder: Path, publisher: Publisher) -> None:
        self.folder, self.publisher = folder, publisher
        self._lock, self._open = threading.Lock(), dict[str, OpenStudy]()
        self._lines, self._read = dict[str, dict[str, Any]](), (0, 0)
        self._newer: dict[str, dict[str, Any]] = {}  # the lines of studies whose steps are not in the table yet
        self.lines()

    def lines(self) -> dict[str, dict[str, Any]]:
        """The work list by subject. While a run writes the tables anew, it stays as it was."""
        newer = {name: line for name, line in list(self._newer.items()) if self.publisher.is_waiting(name)}
        with contextlib.suppress(FileNotFoundError):
            table = (self.folder / "measurements.csv").stat()
            if (read := (table.st_ino, table.st_mtime_ns)) != self._read:
                self._lines, self._read = showing.work_list(self.folder), read
        return self._lines | newer

    def place(self, subject: str) -> Path:
        """A subject's folder. Nothing in it may lead out of the results."""
        if subject not in self._lines and subject not in self.lines():
            raise InputError(f"There is no study {subject!r} in these results.")
        folder = self.folder / safe_name(subject)
        if not (folder / RECORD).is_file():
            raise InputError(self._lines[subject].get("error") or "This study has no outlines. Run segment again.")
        inside = [Path(root, name) for root, folders, files in os.walk(folder) for name in folders + files]
        if any(path.is_symlink() and not path.resolve().is_relative_to(self.folder) for path in (folder, *inside)):
            raise InputError(f"{folder} holds a link that leads out of the results. Put the file in its place.")
        return folder

    @contextlib.contextmanager
    def study(self, subject: str) -> Iterator[OpenStudy]:
        """The study as its files now have it. Its result files are then brought up to date."""
        folder = self.place(subject)
        with self._lock:
            study = self._open.pop(subject, None)
            study = self._open[subject] = study if study and study.is_fresh() else OpenStudy(folder)
            for old in list(self._open)[:-_OPEN_STUDIES]:
                del self._open[old]
            version = study.version
            yield study
            unwritten = not is_current(study.record, study.stamp) and not self.publisher.is_waiting(subject)
            if study.version != version or unwritten:
                self._newer[subject] = showing.listed(study.numbers().row)
                self.publisher.publish(subject, any(scan.source for scan in study.scans.values()))

    def glance(self, subject: str) -> OpenStudy:
        """The study as the page last got it, for its pictures."""
        if study := self._open.get(subject):
            return study
        with self.study(subject) as study:
            return study


def create_app(desk: Desk) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        reason = foreign(request.headers)
        response = JSONResponse({"error": reason}, 403) if reason else await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 409 if isinstance(error, Outdated) else 400)

    @app.exception_handler(RequestValidationError)
    def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return JSONResponse({"error": f"{problem['loc'][-1]}: {problem['msg']}."}, 400)

    @app.get("/api/studies")
    def studies() -> Response:
        lines = sorted(desk.lines().values(), key=showing.by_doubt)
        return JSONResponse(plain({"folder": desk.folder.name, "studies": lines}))

    @app.get("/api/study")
    def open_study(subject: str) -> Response:
        with desk.study(subject) as study:
            return JSONResponse(plain(showing.state(study)))

    @app.post("/api/study")
    def act(action: Action) -> Response:
        with desk.study(action.subject) as study:
            study.act(action)
            return JSONResponse(plain(showing.state(study)))

    @app.get("/api/picture")
    def picture(subject: str, stem: str, frame: int) -> Response:
        (study := desk.glance(subject)).scan(stem, frame)
        return Response(study.pictures[stem].frame(frame), media_type="application/octet-stream")

    @app.get("/api/outlines")
    def frame_outlines(subject: str, stem: str, frame: int) -> Response:
        return JSONResponse(outlines(desk.glance(subject).scan(stem, frame).masks[..., frame]))

    @app.get("/api/prepare")
    def prepare(subject: str) -> Response:
        """Measure the study while the reader looks at it, so that the first step is as quick as the others."""
        with desk.study(subject) as study:
            return JSONResponse(study.found.content)

    @app.get("/api/written")
    def written(subject: str) -> Response:
        """Answers once the study's result files are up to date, or cannot be."""
        desk.publisher.wait_for(subject)
        return JSONResponse({"problem": desk.publisher.problems.get(subject)})

    @app.get("/report")
    def report(subject: str) -> Response:
        with desk.study(subject) as study:
            page = study.folder / PAGE
        if not page.is_file():
            desk.publisher.publish(subject, exports=False)
        desk.publisher.wait_for(subject, export=False)
        if desk.publisher.is_waiting(subject, export=False):
            raise InputError(desk.publisher.problems.get(subject, "The study is being changed. Load the page again."))
        content = page.read_bytes() + _WITHOUT_LINKS
        return Response(content, media_type="text/html", headers={"Content-Security-Policy": _OF_PAGE})

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def serve(folder: Path, port: int, browse: bool = True) -> None:
    """Until Ctrl-C, after which the cohort's tables and report are brought up to date."""
    require_results(folder)
    folder = folder.resolve()
    with contextlib.ExitStack() as stack:
        socket = stack.enter_context(listen(port))
        try:
            stack.enter_context(FileLock(folder / ".review.lock", timeout=0))
        except Timeout:
            raise InputError(f"{folder} is already open for review. Use that page, or stop its command.") from None
        tables = [folder / f"{name}.csv" for name in ("measurements", "segments", "volumes")]
        if (folder / MARKER).exists() or not all(map(Path.is_file, tables)):
            print("Bringing the results up to date.", flush=True)
            with contextlib.suppress(SubjectsFailed):  # the work list shows them
                measure_folder(folder)
            (folder / MARKER).unlink(missing_ok=True)
        with hold(folder) as ledger:
            adopt_results(ledger)
        stack.enter_context(Ledger(folder))
        publisher = stack.enter_context(contextlib.closing(Publisher(folder)))
        config = uvicorn.Config(create_app(Desk(folder, publisher)), log_level="warning", timeout_graceful_shutdown=2)
        address = f"http://{ADDRESS}:{socket.getsockname()[1]}"
        print(f"Review at {address}. Each step is saved at once. Ctrl-C stops it.", flush=True)
        # Without a screen, Python would start a text browser in this terminal.
        if browse and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([socket])
        print("Writing the tables and the report.", flush=True)
    if publisher.problems:
        raise InputError(*publisher.problems.values())

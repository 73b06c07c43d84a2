"""A MONAI Label server started by the user's command, and the requests that 3D Slicer makes of it."""

import email
import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
import requests

from tests.servers import free_port, serving

ROOT = Path(__file__).parents[2]


@contextmanager
def label_server(studies, folder, *options):
    port = free_port()
    command = [sys.executable, "-m", "custom", "label", studies, "--output_dir", folder / "work", "--port", port]
    client = Client(f"http://127.0.0.1:{port}", folder)
    with serving([*command, *options], f"{client.url}/info/", folder / "server.log", PYTHONPATH=str(ROOT)):
        yield client


class Refused(Exception):
    pass


class Client:
    def __init__(self, url, folder):
        self.url, self.folder, self.work, self._saved = url, folder, folder / "work", 0

    def send(self, method, path, form=None, files=None, json_body=None, **query):
        data = None if form is None else {"params": json.dumps(form)}
        uploads = {key: (file.name, file.read_bytes()) for key, file in (files or {}).items()}
        reply = requests.request(method, self.url + path, params=query, data=data, files=uploads, json=json_body)
        if reply.status_code == 400:
            raise Refused(reply.json()["detail"])
        assert reply.ok, (self.folder / "server.log").read_text()[-4000:]
        return reply

    def get(self, path, **query):
        return self.send("GET", path, **query).json()

    def download(self, path, **query):
        return self._save(self.send("GET", path, **query).content, "download.nii.gz")

    def infer(self, model, image, **params):
        """The mask's file, if there is one, and the JSON. `image` is a name, or a file to upload."""
        source = {"files": {"file": image}} if isinstance(image, Path) else {"image": image}
        reply = self.send("POST", f"/infer/{model}", params, **source)
        if reply.headers["content-type"] == "application/json":
            return None, reply.json()
        head = f"Content-Type: {reply.headers['content-type']}\r\n\r\n".encode()
        answer, mask = email.message_from_bytes(head + reply.content).get_payload()
        return self._save(mask.get_payload(decode=True), mask.get_filename()), json.loads(answer.get_payload())

    def submit(self, image, file, *names, first=1):
        info = [{"name": name, "idx": number} for number, name in enumerate(names, first)]
        return self.send("PUT", "/datastore/label", {"label_info": info}, {"label": file}, image=image).json()

    def next_sample(self, strategy):
        return self.send("POST", f"/activelearning/{strategy}", json_body={}).json()

    def train(self, model, **settings):
        """In the server's background process, as Slicer asks for it."""
        self.send("POST", f"/train/{model}", json_body=settings)
        while (task := self.get("/train/"))["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(0.5)
        assert task["status"] == "DONE", (self.folder / "server.log").read_text()[-4000:]
        return self.get("/info/")["train_stats"][model]

    def train_now(self, model, **settings):
        """In the server's own process, which spares importing MONAI again."""
        return self.send("POST", f"/train/{model}", json_body=settings, run_sync=True).json()

    def _save(self, content, name):
        self._saved += 1
        file = self.folder / f"{self._saved}_{name}"
        file.write_bytes(content)
        return file


def voxels(file):
    return np.asarray(nib.load(file).dataobj)


def save_like(file, array, like):
    nib.save(nib.Nifti1Image(array, nib.load(like).affine), file)
    return file


def oblique_copy(file, source, frame=None):
    """The scan turned about all axes and stored with its first axis reversed."""
    scan = nib.load(source)
    array = voxels(source) if frame is None else voxels(source)[..., frame]
    turn = nib.eulerangles.euler2mat(0.5, -0.3, 0.8) @ np.diag(scan.header.get_zooms()[:3] * np.array([-1, 1, 1]))
    nib.save(nib.Nifti1Image(array[::-1], nib.affines.from_matvec(turn, [10, -20, 30])), file)
    return file

"""What both apps must refuse, asked of a real server with files that the test made."""

import hashlib
import shutil

import pytest
import requests

from tests.label.client import Refused, voxels


def check_limits(server, model, name, scan, folder):
    """`scan` is the file of the study `name`; `folder` lies outside the studies."""
    port = server.url.rpartition(":")[2]
    for headers, status in [
        ({"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": f"other.invalid:{port}"}, 403),
        ({"Host": f"localhost.other.invalid:{port}"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        reply = requests.get(f"{server.url}/info/", headers=headers)
        assert reply.status_code == status and "access-control-allow-origin" not in reply.headers
    assert requests.post(f"{server.url}/infer/wsi/{model}", json={}).status_code == 404

    outside = shutil.copy(scan, folder / "outside.nii.gz")
    roundabout = f"{scan.parent}{'/..' * len(scan.parts)}{outside}"
    pointers = {
        "a.nrrd": f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: {outside}\n\n",
        "a.mha": f"NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = {outside}\n",
        "a.xlsx": "",
    }
    for file, text in (pointers | {"subjects.csv": f"subject,image\na,{outside}\n"}).items():
        (folder / file).write_text(text)
    infer, train = f"/infer/{model}", f"/train/{model}"
    refused = [
        *[("POST", infer, {"image": str(path)}) for path in (outside, roundabout, "../outside.nii.gz")],
        *[("POST", infer, {"image": name, "form": {key: str(outside)}}) for key in ("image", "model_filename")],
        ("POST", infer, {"image": str(outside), "session_id": "absent"}),
        ("POST", infer, {"image": name, "form": {"scans": [{"source": str(outside)}]}}),
        ("POST", infer, {"image": name, "form": {"device": "$1 + 1"}}),
        ("POST", infer, {"image": name, "form": {"save_label": True, "label_tag": "../x"}}),
        ("POST", infer, {"session_id": "../x"}),
        *[("POST", infer, {"files": {"file": folder / file}}) for file in pointers],
        ("PUT", "/datastore/", {"files": {"file": folder / "a.nrrd"}}),
        ("PUT", "/datastore/label", {"image": name, "files": {"label": folder / "a.mha"}}),
        ("PUT", "/datastore/label", {"image": name, "tag": str(folder), "files": {"label": scan}}),
        ("DELETE", "/datastore/image", {"id": name}),
        ("PUT", "/session/", {"files": {"files": scan}, "uncompress": True}),
        ("PUT", "/session/", {"files": {"files": scan, "more": folder / "subjects.csv"}}),
        ("PUT", f"/model/{model}", {"files": {"file": scan}}),
        ("DELETE", f"/model/{model}", {}),
        ("POST", f"/batch/infer/{model}", {"json_body": {"images": [str(outside)]}}),
        ("POST", train, {"json_body": {"max_epochs": "$1 + 1"}}),
        *[("POST", train, {"json_body": {key: "x"}}) for key in ("bundle_path", "run_id", "tracking", "tracking_uri")],
        ("POST", "/train/", {"json_body": {model: {"bundle_path": str(folder)}}}),
    ]
    for method, path, request in refused:
        with pytest.raises(Refused, match=r"cannot|among the studies|plain name|other files|server (deletes|unpacks)"):
            server.send(method, path, **request)

    session = server.send("PUT", "/session/", files={"files": scan}, uncompress=False).json()["session_id"]
    by_name = voxels(server.infer(model, name)[0])
    for source in ({"image": str(scan)}, {"image": "any name", "session_id": session}):
        (mask := folder / "mask.nii.gz").write_bytes(server.send("POST", infer, output="image", **source).content)
        assert (voxels(mask) == by_name).all()
    checksum = hashlib.sha256(server.send("GET", "/datastore/image", image=name).content).hexdigest()
    assert server.get("/datastore/image/info", image=name)["checksum"] == f"SHA256:{checksum}"

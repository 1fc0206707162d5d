"""The hub is a server of the tests' own. Its client reads its address on import, so each call has a process."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kmbackend.errors import InputError
from kmbackend.features.embedding.files import find_model, unshown

COMMIT = "c" * 40
FIND = """
import sys
from kmbackend.features.embedding.files import find_model, unshown
for job in sys.argv[1:]:
    name, revision, download = job.split(",")
    try:
        files = find_model(name, revision or None, bool(download), unshown)
        print(files.revision, *sorted(path.name for path in files.folder.rglob("*.*")))
    except ValueError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name = "/".join(self.path.removeprefix("/api/models").split("?")[0].split("/")[1:3])
        files = self.server.models.get(name)
        if files is None:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/resolve/" in self.path:
            content = files[self.path.split("/", 5)[5]]
            return self.answer(200, content, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()})
        tree = [
            {"type": "file", "path": p, "size": len(c), "oid": hashlib.sha1(c).hexdigest()} for p, c in files.items()
        ]
        return self.answer(200, json.dumps(tree if "/tree/" in self.path else {"id": name, "sha": COMMIT}).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    pytest.importorskip("huggingface_hub", reason="it comes with the extra `embed`")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        plain = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": b"weights"}
        server.models = {"us/plain": plain, "us/onnx": plain | {"onnx/model.onnx": b"a", "onnx/model_O4.onnx": b"b"}}
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def find(port, *jobs):
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith("HF_")}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": "hf", "NO_PROXY": "*", "no_proxy": "*"}
    return subprocess.check_output([sys.executable, "-c", FIND, *jobs], env=env, text=True).splitlines()


def test_only_what_is_needed_is_downloaded_only_if_allowed_and_only_once(hub):
    (refusal,) = find(hub.server_port, f"us/onnx,{COMMIT},")
    assert "give --embed to download it" in refusal
    assert hub.asked == []
    expected = f"{COMMIT} config.json model.onnx tokenizer.json"
    assert find(hub.server_port, "us/onnx,,yes") == [expected]
    hub.asked.clear()
    assert find(hub.server_port, "us/onnx,,yes", f"us/onnx,{COMMIT},") == [expected] * 2
    assert hub.asked == []


def test_a_model_that_the_hub_lacks_or_has_without_onnx(hub):
    absent, plain = find(hub.server_port, "us/absent,,yes", "us/plain,,yes")
    assert "us/absent: there is no such folder, and the Hugging Face hub has no such model" in absent
    assert "us/plain has no ONNX file" in plain
    assert not any("safetensors" in path for path in hub.asked)


def test_no_network(hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        (message,) = find(deaf.getsockname()[1], "us/onnx,,yes")
    assert "cannot download the embedding model us/onnx" in message
    assert "needs the network" in message


@pytest.mark.parametrize("name", ["./absent", "/absent/model", "a/b/c", "absent", "~/absent"])
def test_a_missing_folder_is_not_looked_for_on_the_hub(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="neither a folder nor a name"):
        find_model(name, None, True, unshown)


def test_a_folder_without_a_tokenizer(toy):
    (toy().folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match=r"toy has no tokenizer\.json"):
        find_model("toy", None, True, unshown)

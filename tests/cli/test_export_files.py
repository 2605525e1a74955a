"""What `export` reads and replaces."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from exporting import export
from harness import mpsrun


@pytest.fixture
def tiny(pretrained):
    import tiny_models

    return tiny_models


def test_a_replaced_file_keeps_its_permissions_and_its_link(tiny):
    private = Path(tiny.save_photo_classifier(), "earlier.pt2")
    private.touch(0o600)
    Path("model.pt2").symlink_to(private)
    export("model")
    assert (private.stat().st_mode & 0o777, private.stat().st_size > 0, Path("model.pt2").is_symlink()) == (0o600, 1, 1)


@pytest.mark.parametrize("links_to_weights", [True, False])
def test_the_output_replaces_no_file_of_the_model(tiny, links_to_weights):
    weights, output = Path(tiny.save_photo_classifier(), "model.safetensors").absolute(), Path("model.pt2").absolute()
    before = weights.read_bytes()
    if links_to_weights:
        output.symlink_to(weights)
    else:
        weights.symlink_to(weights.rename(output))
    assert "would overwrite model/model.safetensors" in mpsrun("export", "model", "-o", "model.pt2", code=2).complaint
    assert weights.read_bytes() == before


class FailingHub(BaseHTTPRequestHandler):
    """It gives a model's config.json, says that some files are absent, and fails for the others."""

    config = json.dumps({"architectures": ["BertModel"], "model_type": "bert"}).encode()

    def do_HEAD(self):
        file = self.path.rpartition("/")[2]
        self.send_response(200 if file == "config.json" else 404 if file in self.server.absent else self.server.status)
        headers = {"X-Repo-Commit": "1" * 40, "ETag": '"1"', "Content-Length": len(self.config)}
        for name, value in (
            headers | ({"X-Error-Code": "EntryNotFound"} if file in self.server.absent else {})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.config)


@pytest.mark.usefixtures("pretrained")
def test_a_hub_that_does_not_answer_has_not_said_that_a_file_is_absent():
    def complaint(code, **variables):
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": "cache", **variables}
        return mpsrun("export", "some/model", "-o", "model.pt2", env=environment, code=code).complaint

    with ThreadingHTTPServer(("127.0.0.1", 0), FailingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.absent, hub.status = ["config_sentence_transformers.json"], 403
        assert "does not give its modules.json" in complaint(3)
        hub.status = 404
        assert "no task of its own" in complaint(2)
        hub.absent.append("modules.json")
        assert "no task of its own" in complaint(2)
        assert "no task of its own" in complaint(2, HF_HUB_OFFLINE="1")
        hub.shutdown()

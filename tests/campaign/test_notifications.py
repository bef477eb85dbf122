import http.server
import json
import threading
from pathlib import Path

from lhcml_dist import run_campaign
from tests.support.campaigns import FAST_TUBES, write_campaign, write_run


def test_findings_reach_a_command_and_a_webhook_once(tubes_file, monkeypatch):
    posts, response_status = [], 500

    class WebhookHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(response_status)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/secret-token")
        write_run(2, shift=1).rename("runs/$(touch x) @all.csv")
        write_campaign(stages={"tubes": FAST_TUBES}, notify={"command": "cat >> message.json", "webhook": "$HOOK"})
        outcome = run_campaign(tubes_file)
        assert (outcome["status"], outcome["notify_error"]) == (1, "the webhook failed: HTTP status 500")
        response_status = 200
        for number in (3, 4):
            write_run(number)
            assert run_campaign(tubes_file)["status"] == 0
        server.shutdown()
    findings = json.loads(Path("message.json").read_text())["findings"]
    assert [finding["input"] for finding in findings] == ["$(touch x) @all.csv", "run_1.csv"]
    assert [post["findings"] for post in posts] == [findings] * 2
    assert not Path("x").exists()
    assert not any(b"secret-token" in path.read_bytes() for path in Path("results").rglob("*") if path.is_file())

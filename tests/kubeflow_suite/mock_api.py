"""The part of Kubeflow Pipelines' v2beta1 REST API that an upload uses, in memory and on loopback."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

# For each path: the key of a listing, and of an id.
KINDS = {
    "pipelines": ("pipelines", "pipeline_id"),
    "versions": ("pipeline_versions", "pipeline_version_id"),
    "experiments": ("experiments", "experiment_id"),
    "recurringruns": ("recurringRuns", "recurring_run_id"),
}


class Api:
    def __init__(self):
        self.host = self.token = None
        self.stored = {kind: [] for kind in KINDS}
        self.changes = []
        self.faults = {}
        """Answers, by method and path, that replace the real one once."""

    def answer(self, method, path, query, headers, body):
        if self.token and headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"message": "User identity is empty"}
        if (method, path) in self.faults:
            return self.faults.pop((method, path))
        if method != "GET":
            self.changes.append((method, path))
        match method, path.split("/"):
            case "GET", ["pipelines", pipeline_id, "versions"]:
                return self.listing("versions", {**query, "pipeline_id": pipeline_id})
            case "GET", [kind] if kind in KINDS:
                return self.listing(kind, query)
            case "POST", ["pipelines", "upload_version"]:
                form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
                (file,) = form.get_payload()
                assert file.get_filename().endswith(".yaml")
                version = {"display_name": query["name"], "pipeline_id": query["pipelineid"]}
                return self.create("versions", {**version, "text": file.get_payload(decode=True).decode()})
            case "POST", ["recurringruns"]:
                run = json.loads(body)
                if len(run["trigger"]["cron_schedule"]["cron"].split()) != 6:
                    return 400, {"message": "Schedule cron is not a supported format"}
                status = {"ENABLE": "ENABLED", "DISABLE": "DISABLED"}[run["mode"]]
                return self.create("recurringruns", {"service_account": "pipeline-runner", **run, "status": status})
            case "POST", [kind] if kind in KINDS:
                return self.create(kind, json.loads(body))
            case "DELETE", ["recurringruns", run_id]:
                self.stored["recurringruns"][:] = [
                    run for run in self.stored["recurringruns"] if run["recurring_run_id"] != run_id
                ]
                return 200, {}
        return 404, {"message": "Not Found"}

    def listing(self, kind, query):
        wanted = {key: query.get(key) for key in ("pipeline_id", "experiment_id") if key in query}
        if kind in ("pipelines", "experiments"):
            wanted["namespace"] = query.get("namespace")
        wanted |= {test["key"]: test["stringValue"] for test in json.loads(query["filter"])["predicates"]}
        found = [item for item in self.stored[kind] if all(item.get(key) == value for key, value in wanted.items())]
        return 200, {KINDS[kind][0]: found, "total_size": len(found)} if found else {}

    def create(self, kind, item):
        def identity(of):
            return [of.get(key) for key in ("display_name", "namespace", "pipeline_id" if kind == "versions" else "")]

        if kind != "recurringruns" and identity(item) in map(identity, self.stored[kind]):
            return 409, {"message": f"The name {item['display_name']} already exists"}
        self.stored[kind].append({**item, KINDS[kind][1]: str(uuid.uuid4())})
        return 200, self.stored[kind][-1]


@contextmanager
def serving():
    api = Api()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = re.sub("^/pipeline/apis/v2beta1/", "", url.path)
            status, answer = api.answer(self.command, path, dict(parse_qsl(url.query)), self.headers, body)
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if isinstance(answer, str) else "application/json")
            self.end_headers()
            self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

        do_GET = do_POST = do_DELETE = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        api.host = f"http://127.0.0.1:{server.server_port}/pipeline"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()

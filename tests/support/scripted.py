"""A model that says what it is told to, behind a real HTTP server on loopback.

    with ScriptedModel(["first", Answer(status=429), "ever after"]) as model:
        profile = ModelProfile(name="scripted", base_url=model.url)

It speaks Chat Completions, Responses and Anthropic Messages, chosen by the path of each request,
and streams when it is asked to. A script for an agent looks at what its tools have returned:

    def script(request):
        return "done" if tool_results(request) else Answer(calls=[Use("bash", {"command": "ls"})])
"""

import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.wires import ROUTES


@dataclass(frozen=True)
class Use:
    """A call of a tool. Text for arguments makes it a free-form call in Responses."""

    name: str
    arguments: dict | str
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex}")
    namespace: str = ""  # in Responses, the group of tools that has it

    @property
    def spelt(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Answer:
    text: str | None = ""  # with an error status, the error's message
    finish: str = "stop"  # in Chat Completions' words; translated for Messages
    status: int = 200
    usage: tuple[int, int] | None = (100, 20)  # input and output tokens
    delay: float = 0  # seconds before the answer; cut short when the server stops
    headers: Mapping[str, str] = field(default_factory=dict)
    raw: bytes | str | dict | list | None = None  # the whole body, in place of a well-formed one
    calls: Sequence[Use] = ()
    cached: int = 0  # how many of the input tokens
    # Takes a stream's events and gives the bytes to send, so it may pause, split or cut them.
    pace: Callable[[Iterator[bytes]], Iterable[bytes]] = iter


Script = Sequence[str | Answer] | Callable[[dict], str | Answer]


def tool_results(request: dict) -> list[str]:
    """What the agent's tools have returned so far, oldest first, in any wire format."""
    found = []
    for item in request.get("messages") or request["input"]:
        if isinstance(item, str):
            break
        if item.get("role") == "tool":
            found.append(item["content"])
        elif item.get("type", "").endswith("_call_output"):
            found.append(item["output"])
        elif isinstance(item.get("content"), list):
            found += [b.get("content", "") for b in item["content"] if b["type"] == "tool_result"]
    return [r if isinstance(r, str) else "".join(b.get("text", "") for b in r) for r in found]


class ScriptedModel:
    """`script` is a list, whose last item repeats, or a function of the request's body."""

    def __init__(self, script: Script):
        self.requests: list[dict] = []
        self.headers: list[dict[str, str]] = []  # one for each request, with lower-case names
        self.paths: list[str] = []  # with their queries
        self.script = script
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        if self._server.script_error:
            raise self._server.script_error

    def answer(self, body: dict, headers: dict[str, str], path: str) -> Answer:
        with self._lock:
            turn = len(self.requests)
            self.requests.append(body)
            self.headers.append(headers)
            self.paths.append(path)
        script = self.script
        item = script(body) if callable(script) else script[min(turn, len(script) - 1)]
        answer = Answer(item) if isinstance(item, str) else item
        self._stopped.wait(answer.delay)
        return answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    model: ScriptedModel
    # Raised when the server stops, so that a broken script is not mistaken for an outage.
    script_error: Exception | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = self.path.partition("?")[0]
        answer = self._answer(route, request)
        if request.get("stream") and answer.status == 200 and answer.raw is None:
            whole, events = ROUTES[route]
            chunks = answer.pace(events(whole(answer, request.get("model")), request))
            defaults = {"content-type": "text/event-stream"}
        else:
            chunks = [_body(answer, route, request)]
            defaults = {"content-type": "application/json", "content-length": str(len(chunks[0]))}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(answer.status)
            for name, value in {**defaults, **answer.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def _answer(self, route: str, request: dict) -> Answer:
        if route == "/v1/messages/count_tokens":
            return Answer(raw={"input_tokens": len(json.dumps(request)) // 4})
        if route not in ROUTES:
            return Answer(status=404)
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            return self.server.model.answer(request, headers, self.path)
        except Exception as error:
            self.server.script_error = error
            return Answer(f"the script raised {error!r}", status=400)

    def log_message(self, *_):
        pass


def _body(answer: Answer, route: str, request: dict) -> bytes:
    if isinstance(answer.raw, bytes):
        return answer.raw
    if isinstance(answer.raw, str):
        return answer.raw.encode()
    if answer.raw is not None:
        body = answer.raw
    elif answer.status == 200:
        body = ROUTES[route][0](answer, request.get("model"))
    else:
        body = {"type": "error", "error": {"message": answer.text or "scripted failure"}}
    return json.dumps(body).encode()

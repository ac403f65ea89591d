"""What the gateway adds to the first token, beside the same server asked directly.

python benchmarks/gateway.py

The model, the gateway and the agents each have a process, as they would in a run.
"""

import asyncio
import json
import multiprocessing
import resource
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import aiohttp
from aiohttp import web

from regraft.models.gateway import Gateway
from regraft.models.profile import ModelProfile
from regraft.models.relay.session import Terms
from regraft.progress import Progress
from regraft.store import budgets
from regraft.store.store import open_store

ROUNDS = 300
SIZES = {"1 kB": 1_000, "100 kB": 100_000, "1 MB": 1_000_000}
STREAMS, TOKENS, TOKEN_SECONDS = 200, 100, 0.03


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


START = event("message_start", message={"usage": {"input_tokens": 100}})
TOKEN = event("content_block_delta", index=0, delta={"type": "text_delta", "text": "word "})
END = event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": TOKENS})


async def model(request):
    slow = b"slowly" in await request.read()
    reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await reply.prepare(request)
    await reply.write(START + TOKEN)
    for _ in range(TOKENS if slow else 1):
        await asyncio.sleep(TOKEN_SECONDS if slow else 0.002)
        await reply.write(TOKEN)
    await reply.write(END)
    return reply


def serve_model(listening):
    app = web.Application(client_max_size=2**25)
    app.router.add_post("/v1/messages", model)
    web.run_app(app, sock=listening, print=None, access_log=None, backlog=1024)


def serve_gateway(model_url, ports, pipe):
    """With listed prices and a limit in money, so that every call does all its bookkeeping."""
    profile = ModelProfile(name="claude-sonnet-4-5", base_url=f"{model_url}/v1")
    terms = Terms(max_calls=10_000, watched=("a line that never comes",))
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder), create=True) as store:
        account = budgets.account(store, "run", {"model_usd": 1e6})
        with closing(Gateway(account, Progress())) as gateway, ExitStack() as stack:
            sessions = [stack.enter_context(gateway.session(profile, terms)) for _ in ports]
            for session, port in zip(sessions, ports, strict=True):
                session.serve(port)
            pipe.send("ready")
            pipe.recv()
    metered = sum(session.report.calls for session in sessions if session.report.tokens)
    pipe.send((metered, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))


def conversation(size, last="go on"):
    """Turns of 1 kB, with the quotes and line breaks that code has."""
    turns = [{"role": "user", "content": 'print("a line of code")\n' * 36}] * (size // 1000)
    turns.append({"role": "user", "content": last})
    return json.dumps({"max_tokens": 999, "stream": True, "messages": turns}).encode()


async def stream(http, url, body):
    """Seconds to the first token, and to the last."""
    started, first, got = time.perf_counter(), None, b""
    async with http.post(f"{url}/v1/messages", data=body) as reply:
        async for chunk in reply.content.iter_any():
            got += chunk
            if first is None and TOKEN in got:
                first = time.perf_counter() - started
    assert got.endswith(END), got[-300:]
    return first, time.perf_counter() - started


async def measure(direct, ports):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        print("| Request | Direct, ms | Gateway, ms | Added, ms | Ratio |\n|---|---|---|---|---|")
        for name, size in SIZES.items():
            body, times = conversation(size), {direct: [], ports[0]: []}
            for _ in range(ROUNDS):
                for url, firsts in times.items():
                    firsts.append((await stream(http, url, body))[0])
                    await asyncio.sleep(0.002 + size * 2e-8)  # the agent runs a tool
            alone, through = (1000 * statistics.median(firsts) for firsts in times.values())
            cells = (alone, through, through - alone, through / alone)
            print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)

        print(f"\n| {STREAMS} streams begun at once | Open together | First token, ms | All, s |")
        print("|---|---|---|---|")
        body = conversation(10_000, "slowly")
        for name, urls in {"Direct": [direct] * STREAMS, "Gateway, a session each": ports}.items():
            timed = await asyncio.gather(*(stream(http, url, body) for url in urls))
            firsts, lasts = zip(*timed, strict=True)
            together = sum(first < min(lasts) for first in firsts)
            median = 1000 * statistics.median(firsts)
            print(f"| {name} | {together} | {median:.0f} | {max(lasts):.2f} |", flush=True)


def main():
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(STREAMS + 1)]
    direct, *ports = (f"http://127.0.0.1:{one.getsockname()[1]}" for one in sockets)
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    forking.Process(target=serve_model, args=(sockets[0],), daemon=True).start()
    forking.Process(target=serve_gateway, args=(direct, sockets[1:], theirs), daemon=True).start()
    theirs.close()
    ours.recv()
    asyncio.run(measure(direct, ports))
    ours.send("done")
    metered, kilobytes = ours.recv()
    made = ROUNDS * len(SIZES) + STREAMS
    print(f"\nMetered {metered:,} of {made:,} calls, in at most {kilobytes // 1024} MiB.")


if __name__ == "__main__":
    main()

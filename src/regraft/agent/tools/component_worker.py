"""The worker that runs wasmtime. It runs only in the sandbox, as a standalone file.

`compile` turns a component on stdin into machine code on stdout, and runs none of it. `serve` loads
such code and answers calls. Both send messages on descriptor 3, one line each: [kind, text].
"""

import json
import mmap
import os
import re
import socket
import sys
from bisect import bisect_left
from typing import Any

from wasmtime import Config, Engine, ExitTrap, Store, WasiConfig, WasmtimeError, wat2wasm
from wasmtime.component import Component, FuncType, Linker, String

STACK_BYTES = 2**20
KEPT_STDERR = 1000
CORE_MODULE = b"\0asm\x01\0\0\0"


class ComponentError(Exception):
    pass


class Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fileno=3)
        self._lines = self._socket.makefile("rb")

    def send(self, kind: str, text: str = "") -> None:
        self._socket.sendall(json.dumps([kind, text]).encode() + b"\n")

    def receive(self) -> Any:
        return json.loads(self._lines.readline() or os._exit(0))


def new_engine() -> Engine:
    config = Config()
    config.consume_fuel = True
    config.max_wasm_stack = STACK_BYTES
    return Engine(config)


def new_linker(engine: Engine, broker: Any) -> Linker:
    linker = Linker(engine)
    linker.add_wasip2()
    with linker.root() as root:
        root.add_func("broker", broker)
    return linker


def compile_(data: bytes) -> bytearray:
    engine = new_engine()
    try:
        binary = data if data.startswith(b"\0asm") else wat2wasm(data)
        if binary.startswith(CORE_MODULE):
            raise ComponentError(
                "is a core module, not a component; build it for wasm32-wasip2, or wrap it with"
                " `wasm-tools component new`"
            )
        component = Component(engine, binary)
    except WasmtimeError as error:
        raise ComponentError(f"does not compile: {error}") from None
    exports, imports = component.type.exports(engine), component.type.imports(engine)
    if "run" not in exports or not _maps_strings(exports["run"].ty):
        raise ComponentError("does not export `run: func(arguments: string) -> string`")
    if "broker" in imports and not _maps_strings(imports["broker"].ty):
        raise ComponentError("does not import `broker` as `func(request: string) -> string`")
    # Imports are matched before the first instance is made, which this store then refuses.
    store = Store(engine)
    store.set_limits(instances=0)
    try:
        new_linker(engine, None).instantiate(store, component)
    except WasmtimeError as error:
        if not str(error).startswith("resource limit exceeded"):
            raise ComponentError(f"may import only `broker` and WASI 0.2: {error}") from None
    return component.serialize()


def _maps_strings(item: object) -> bool:
    if not isinstance(item, FuncType) or len(item.params) != 1:
        return False
    return isinstance(item.params[0][1], String) and isinstance(item.result, String)


class ComponentServer:
    def __init__(self, channel: Channel, path: str, most_bytes: int, memory_mb: int) -> None:
        self.channel, self.most_bytes, self.memory_mb = channel, most_bytes, memory_mb
        self.engine = new_engine()
        self.component = Component.deserialize_file(self.engine, path)
        self.linker = new_linker(self.engine, self._broker)
        self.stderr = b""
        self.free_mb = _free_mb(memory_mb)

    def call(self, arguments: str, fuel: int) -> str:
        """Runs the component in a new instance, so that nothing is left of the previous call."""
        self.stderr = b""
        wasi = WasiConfig()  # grants nothing by default
        wasi.stderr_custom = self._keep_stderr
        with Store(self.engine) as store:
            store.set_wasi(wasi)
            store.set_fuel(fuel)
            # This is for each memory. The sandbox limits the total.
            store.set_limits(self.memory_mb * 2**20, instances=1000, tables=1000, memories=100)
            try:
                run = self.linker.instantiate(store, self.component).get_func(store, "run")
                assert run
                return self._bounded(run(store, arguments))
            except WasmtimeError as error:
                raise ComponentError(self._explain(error)) from None

    def _broker(self, _store: object, request: str) -> str:
        self.channel.send("ask", self._bounded(request))
        return str(self.channel.receive())

    def _keep_stderr(self, written: bytes) -> None:
        self.stderr = (self.stderr + written)[-KEPT_STDERR:]

    def _bounded(self, text: str) -> str:
        if len(text) > self.most_bytes or len(text.encode()) > self.most_bytes:
            raise ComponentError(self._too_long())
        return text

    def _too_long(self) -> str:
        return f"returned a string of more than {self.most_bytes // 2**10} KiB"

    def _explain(self, error: WasmtimeError) -> str:
        cause = str(error).strip().rpartition("\n")[2]  # after the backtrace
        cause = re.sub(r"^\s*(\d+: )?(wasm trap: )?", "", cause)
        if cause.startswith("all fuel consumed"):
            return "ran out of fuel"
        if cause.startswith("call stack exhausted"):
            return "ran out of stack"
        if cause.startswith("too much data is being copied"):
            return self._too_long()
        # A component is only told that its memory cannot grow, and then fails in its own way.
        nearly_full = self.free_mb - _free_mb(self.memory_mb) > 0.9 * self.memory_mb
        if nearly_full or re.search("exceeds memory limits|Cannot allocate|out of memory", cause):
            return f"used more than {self.memory_mb} MB of memory"
        how = f"exited with code {error.code}" if isinstance(error, ExitTrap) else None
        stderr = self.stderr.decode(errors="replace").strip()
        return (how or f"trapped ({cause})") + (f": {stderr}" if stderr else "")


def _free_mb(memory_mb: int) -> int:
    """Returns how much more memory can be mapped. It finds out by trying: /proc may be hidden."""

    def refused(mb: int) -> bool:
        try:
            mmap.mmap(-1, mb * 2**20, mmap.MAP_PRIVATE).close()
        except OSError:
            return True
        return False

    return bisect_left(range(1, memory_mb + 1024), True, key=refused)


def main(task: str, *settings: str) -> None:
    channel = Channel()
    if task == "compile":
        channel.send("started")
        try:
            sys.stdout.buffer.write(compile_(sys.stdin.buffer.read()))
        except ComponentError as error:
            channel.send("failed", str(error)[:2000])
        else:
            channel.send("result")
        return
    server = ComponentServer(channel, settings[0], *map(int, settings[1:]))
    while True:
        arguments, fuel = channel.receive()
        channel.send("started")
        try:
            channel.send("result", server.call(arguments, fuel))
        except ComponentError as error:
            channel.send("failed", str(error)[:2000])


if __name__ == "__main__":
    main(*sys.argv[1:])

import json
import socket
from dataclasses import replace

import pytest

from regraft.errors import InputError, Outage
from regraft.sandbox import gateway_port
from tests.sandbox.controller import Greeter, python, shell

KNOCK = f"""
import json, os, socket, sys
def tried(action):
    try:
        action()
        return True
    except OSError:
        return False
seen = {{"handles": [n for n in range(3, 64) if tried(lambda: os.fstat(n))]}}
with socket.create_connection(("localhost", {gateway_port.PORT})) as caller:
    caller.sendall(b"knock")
    seen["answer"] = caller.recv(64).decode()
seen["interfaces"] = [name for _, name in socket.if_nameindex()]
seen["host"] = tried(lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))))
seen["named"] = tried(lambda: socket.socket(socket.AF_UNIX).connect("\\0" + sys.argv[2]))
seen["file"] = tried(lambda: socket.socket(socket.AF_UNIX).connect(sys.argv[3]))
seen["vsock"] = tried(lambda: socket.socket(socket.AF_VSOCK))
seen["uevents"] = tried(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15))
print(json.dumps(seen))
"""
OWN_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).sendall(b"own")
print(server.accept()[0].recv(3).decode())
"""
bubblewrap_only = pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)


def test_the_gateways_port_is_the_only_way_out(controller, open_folder, marker):
    path = str(open_folder / "socket")
    with (
        socket.create_server(("127.0.0.1", 0)) as host,
        socket.create_server(f"\0{marker}", family=socket.AF_UNIX),
        socket.create_server(path, family=socket.AF_UNIX),
    ):
        (open_folder / "socket").chmod(0o777)
        job = python(KNOCK, host.getsockname()[1], marker, path)
        if controller.backend == "landlock":
            with pytest.raises(InputError, match="Install the bubblewrap package"):
                controller.ask("run with a gateway", job)
            return
        ended = controller.ask("run with a gateway", job)
    assert ended.failure is None, ended.stderr
    assert json.loads(ended.stdout) == {
        "handles": [],
        "answer": "KNOCK",
        "interfaces": ["lo"],
        **dict.fromkeys(["host", "named", "file", "vsock", "uevents"], False),
    }


def test_loopback_is_given_where_the_backend_can_and_only_when_asked(controller):
    job = python(OWN_SERVER)
    assert b"PermissionError" in controller.run(job).stderr
    ended = controller.run(replace(job, loopback=True))
    if controller.backend == "bubblewrap":
        assert ended.stdout == b"own\n"
    else:
        assert b"PermissionError" in ended.stderr


@bubblewrap_only
@pytest.mark.parametrize(("error", "raised"), [(OSError, Outage), (KeyError, KeyError)])
def test_a_gateway_that_fails_starts_no_command(sandbox, error, raised):
    def broken(listener):
        listener.close()
        raise error("no keeper")

    with pytest.raises(raised, match="no keeper"):
        sandbox.run(replace(shell("sleep 100", timeout_seconds=200), gateway=broken))
    assert sandbox.run(shell("echo next")).stdout == b"next\n"


@bubblewrap_only
def test_a_job_that_never_starts_does_not_leave_its_gateway_waiting(sandbox):
    with pytest.raises(InputError, match="cannot hold a file"):
        sandbox.run(replace(shell("true", files={"../up": None}), gateway=Greeter()))


@bubblewrap_only
def test_an_agent_may_reserve_more_memory_than_it_may_use(sandbox):
    source = (
        "import mmap, time\n"
        "reserved = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE)\n"
        "print('reserved', flush=True)\n"
        "used = b'x' * 2**27\n"
        "time.sleep(60)"
    )
    ended = sandbox.run(replace(python(source, memory_mb=64), gateway=socket.socket.close))
    assert (ended.stdout, ended.failure) == (b"reserved\n", "used more than 64 MB of memory")

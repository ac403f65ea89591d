"""The child process that runs llama.cpp's server for as long as its stdin stays open.

It reads one line of settings and writes one line with its address. The OS closes the pipe however
the parent ends, so even SIGKILL leaves no server behind.
"""

import json
import os
import sys
import threading


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent).start()
    # Keep the pipe for the address, and send whatever llama.cpp prints to the log.
    address_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["weights"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.n_ctx = 8192
    params.n_parallel = 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.cache_prompt = True
    # Room to cache the prompts of several versions, whose trials alternate.
    params.cache_ram_mib = 1024
    server = xllamacpp.Server(params)
    print(server.listening_address, file=address_pipe, flush=True)
    threading.Event().wait()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # a plain exit would wait for the thread that watches the parent

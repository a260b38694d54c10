"""`scripts/minio` leaves no server and no data behind, however it ends."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.binary import HANG_TIMEOUT_S
from support.minio import SCRIPT

# On a signal it proves that the server still answers, as a run that cleans up needs it to.
COMMAND = """
import http.client, os, signal, sys
def finish(*_):
    connection = http.client.HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    connection.request("GET", "/minio/health/live")
    sys.exit(7 if connection.getresponse().status == 200 else 1)
signal.signal(signal.SIGINT, finish)
signal.signal(signal.SIGTERM, finish)
print("ready", flush=True)
sys.stdin.read()
sys.exit(5)
"""
ENDINGS = {
    "exit": (lambda process: process.stdin.close(), 5),
    "ctrl-c": (lambda process: os.killpg(process.pid, signal.SIGINT), 7),
    "kill": (lambda process: process.terminate(), 7),
    "kill -9": (lambda process: process.kill(), -signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_server_outlives_the_command_and_no_longer(tmp_path, ending):
    end, code = ENDINGS[ending]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([SCRIPT, sys.executable, "-c", COMMAND], start_new_session=True, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        [server] = [child for child in psutil.Process(process.pid).children(True) if "server" in child.cmdline()]
        end(process)
        assert process.wait(timeout=HANG_TIMEOUT_S) == code
    for _ in range(300 if ending == "kill -9" else 0):
        if any(tmp_path.iterdir()):
            time.sleep(0.1)
    assert not server.is_running() and not any(tmp_path.iterdir())

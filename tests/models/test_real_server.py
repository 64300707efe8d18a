"""`openai:` against a real `transformers serve`, which this module starts on loopback."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import by_cell

import retail_audit as ra

pytestmark = pytest.mark.model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DAYS = "sim:dates=2,stocks=1,minutes=40"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("server") / "log"
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, *flags]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while not listening(port):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.3)
            yield ra.BackendSettings(base_url=f"http://127.0.0.1:{port}/v1", batch_size=2)
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_server_writes_what_the_local_back_end_does(server, tmp_path):
    served = ra.generate(
        DAYS, tmp_path / "a", model=ra.ModelSettings(name=f"openai:{SMOL}", max_tokens=8), backend=server
    )
    local = ra.generate(DAYS, tmp_path / "b", model=ra.ModelSettings(name=f"hf:{SMOL}", max_tokens=8, dtype="float32"))
    for theirs, ours in zip(by_cell(served), by_cell(local), strict=True):
        assert theirs["calls"][0].items() >= ours["calls"][0].items()
        assert (theirs["action"], theirs.get("failure")) == (ours["action"], ours.get("failure"))
    assert ra.score(served).decisions == 6


def test_its_silence_on_logprobs_is_noticed(server, tmp_path):
    with pytest.raises(ra.InputError, match="ignores logprobs"):
        ra.generate(DAYS, tmp_path, model=ra.ModelSettings(name=f"openai:{SMOL}", reply="action"), backend=server)

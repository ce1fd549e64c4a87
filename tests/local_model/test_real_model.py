"""A real model, served by llama.cpp on loopback. It shows that text arrives, not that rules are obeyed."""

import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

PREPARED = os.environ.get("CUECARD_LOCAL_MODEL")  # read now: each test runs in a cleared environment
DIRECTORY = Path(PREPARED or ".").resolve()
APIS = ("openai-completions", "anthropic-messages", "openai-responses")

pytestmark = [
    pytest.mark.skipif(not PREPARED, reason="set CUECARD_LOCAL_MODEL to a directory made by prepare.sh"),
    pytest.mark.timeout(600),
]


def is_ready(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The URL of a server of our own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home = tmp_path_factory.mktemp("llama")
    command = [DIRECTORY / "llama/bin/llama-server", "-m", DIRECTORY / "model.gguf", "--host", "127.0.0.1"]
    command += ["--port", str(port), "-c", "4096", "-np", "1", "--temp", "0", "--jinja"]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env={"HOME": str(home)}, stdout=log, stderr=log)
    try:
        while not is_ready(port):
            assert process.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=APIS)
def run(request, box, llama):
    """Run the installed command on one API, and give what it printed."""
    provider = {"baseUrl": f"{llama}/v1", "api": request.param, "maxTokens": 150}
    box.write({"~/.cuecard/models.yml": json.dumps({"providers": {"local": provider}})})

    def run(*args):
        process = box.start(*args, "--model", "local/smol", "--no-title", text=True)
        try:
            out, err = process.communicate("")
        finally:
            process.kill()
        print(out, err)
        assert process.returncode in (0, 3), err  # so small a model often runs on until it is cut short
        return out

    return run


def test_the_model_repeats_a_code_word_from_agents_md(box, run):
    box.write({"AGENTS.md": "The code word is PELICAN.\n"})
    assert "PELICAN" in run("-p", "What is the code word?", "--no-tools").upper()


def test_the_model_makes_a_call_that_runs(box, run):
    box.write({"notes.txt": "The meeting is in Lisbon.\n"})
    task = f"Use the read tool to read {box.path('notes.txt')}"  # given less, it guesses at a directory
    run("-p", task, "--tools", "read", "--max-steps", "2")
    first, second = (box.run("dump", "--session", "last", "--request", n).stdout for n in (1, 2))
    assert ("Lisbon" in first, "Lisbon" in second) == (False, True)

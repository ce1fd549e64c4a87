"""A language server with one bad habit: `unruly.py HABIT DIRECTORY`. It logs what it hears in DIRECTORY.

It publishes an error for each line that holds BAD, and renames as DIRECTORY/rename.json says.
"""

import json
import os
import sys
import time
from pathlib import Path

habit, directory = sys.argv[1], Path(sys.argv[2])
if habit == "starts-slowly":
    time.sleep(60)


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    sys.stdout.buffer.flush()


def publish(uri, version, text):
    places = [
        {"line": number, "character": 0} for number, line in enumerate(text.split("\n")) if "BAD" in line
    ]
    found = [{"range": {"start": place, "end": place}, "message": "a bad line"} for place in places]
    send(
        method="textDocument/publishDiagnostics",
        params={"uri": uri, "version": version, "diagnostics": found},
    )


def check(document, text):
    if habit == "crashes":
        sys.exit("out of cheese")
    if habit == "babbles":
        print("Content-Length: 3\r\n\r\n{{{", flush=True)
    while habit == "floods":
        send(method="window/logMessage", params={"type": 4, "message": "x" * 100})
    while habit == "hangs" or (habit == "dawdles" and "BAD" in text and not (directory / "go").exists()):
        time.sleep(0.02)
    if habit == "wakes-late" and document["version"] == 1:
        time.sleep(0.5)
    if habit == "lags":
        publish(document["uri"], document["version"] - 1, "BAD")
    publish(document["uri"], document["version"], text)


with open(directory / "pids", "a") as file:
    print(os.getpid(), file=file)
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    with open(directory / "heard", "a") as file:
        print(json.dumps(message), file=file)
    match message.get("method"), message.get("params"):
        case "initialize", _:
            send(id=message["id"], result={"capabilities": {"textDocumentSync": 1, "renameProvider": True}})
        case "initialized", _:
            send(id="a", method="workspace/configuration", params={"items": [{"section": "unruly.depth"}]})
            send(id="b", method="workspace/applyEdit", params={"edit": {}})
        case "textDocument/didOpen", params:
            check(params["textDocument"], params["textDocument"]["text"])
        case "textDocument/didChange", params:
            check(params["textDocument"], params["contentChanges"][0]["text"])
        case "textDocument/rename", _:
            send(id=message["id"], result=json.loads((directory / "rename.json").read_text()))

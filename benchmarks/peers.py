"""cuecard beside the real agents, in one run against one mock model that answers at once. Linux only.

    conformance/install.sh DIR
    conformance/sealed.sh .venv/bin/python benchmarks/peers.py --install DIR [--cuecard PATH] [--json FILE]

docs/performance.md says what each figure is. The agents take turns, so a busy spell falls on all alike.
"""

import argparse
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))

import record
from launchers import AGENTS

import cuecard
from support import trees
from support.server import ModelServer

REPO = "home/work/mono"
CWD = f"{REPO}/packages/p00"
STEPS = 20
FIGURES = {
    "start_ms": "Start, ms",
    "step_ms": "Step, ms",
    "memory_mib": "Memory, MiB",
    "prompt_bytes": "Prompt, B",
}


def monorepo(*, instructions):
    """40 packages of 25 small modules, and 2 kB of instructions in each and at the root."""
    packages = [f"{REPO}/packages/p{n:02}" for n in range(40)]
    files = {
        f"{p}/src/m{n:02}.py": f"# MARK_FILE_{n}\n" + "value = 1\n" * 50 for p in packages for n in range(25)
    }
    for n, directory in enumerate([REPO, *packages] if instructions else []):
        for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
            files[f"{directory}/{name}"] = f"MARK_DIR_{n}\n" + "- Keep changes small.\n" * 90
    return {"name": "monorepo", "files": files, "git": [REPO], "cwd": CWD}


def tree_memory(root):
    """Resident bytes of a process and its descendants."""
    children, pages = defaultdict(list), {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            continue  # it has exited
        children[int(fields[1])].append(int(name))
        pages[int(name)] = int(fields[21])
    family = [root]
    for pid in family:
        family += children[pid]
    return sum(pages.get(pid, 0) for pid in family) * os.sysconf("SC_PAGE_SIZE")


class Bench:
    def __init__(self, runner, command):
        self.runner, self.command = runner, command

    def run(self, name, case, root, *, reads=0, sample=False, tls=None):
        """One prompt, to its end: when it started, its requests, and its peak memory."""
        agent = AGENTS["pi" if name == "cuecard" else name]  # ours reads files with the same call as Pi
        script = [agent.read(root / CWD / f"src/m{n:02}.py") for n in range(reads)]

        def answer(request):
            return script.pop(0) if script and record.is_main(request) else "Done."

        with (
            ModelServer([answer] * 200, one_script=True, tls=tls) as server,
            tempfile.TemporaryFile() as output,
        ):
            argv, env = self.runner.command(agent, case, root, server.url)
            if name == "cuecard":
                (root / "home/.cuecard").mkdir(exist_ok=True)
                (root / "home/.cuecard/models.yml").write_text(server.models_yml())
                argv = [self.command, "--model", "mock/m", "-p", record.PROMPT]
                env |= {"SSL_CERT_FILE": str(root / "bundle.pem")} if tls else {}
            start, peak = time.time(), 0
            with record.started(argv, env, output) as process:
                watchdog = threading.Timer(180, process.kill)
                watchdog.start()
                while sample and process.poll() is None:
                    peak = max(peak, tree_memory(process.pid))
                    time.sleep(0.002)
                process.wait()
                watchdog.cancel()
            requests = list(filter(record.is_main, server.requests))
            if process.returncode or len(requests) != reads + 1:
                sys.exit(
                    f"{name}: exit {process.returncode} after {len(requests)} requests: {record.tail(output)}"
                )
        for n, request in enumerate(requests[1:]):
            if f"MARK_FILE_{n}" not in record.markers(request):
                sys.exit(f"{name}: read {n} did not return the file")
        return start, requests, peak

    def start_ms(self, *args, **options):
        start, requests, _ = self.run(*args, **options)
        return (requests[0].time - start) * 1000

    def prompt_bytes(self, name):
        with trees.built(case := monorepo(instructions=False), self.runner.base) as root:
            request = self.run(name, case, root)[1][0]
        tools = [
            *request.json.get("tools", ()),
            *(t for item in request.messages for t in item.get("tools", ())),
        ]
        texts = [request.json.get("instructions") or "", *request.system]
        return len("".join([*texts, json.dumps(tools, separators=(",", ":"), ensure_ascii=False)]).encode())


def tls_context(root):
    """A certificate for loopback, trusted through a copy of the system's whole bundle: the slow way."""
    key, certificate = root / "key.pem", root / "certificate.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", *options.split(), *files], check=True, capture_output=True)
    system = Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()
    (root / "bundle.pem").write_bytes(system + certificate.read_bytes())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def measure(bench, names, runs):
    samples = {name: defaultdict(list, prompt_bytes=[bench.prompt_bytes(name)]) for name in names}
    with trees.built(case := monorepo(instructions=True), bench.runner.base) as root:
        trees.git(root / REPO, "add", ".")
        trees.git(root / REPO, "commit", "-q", "-m", "Add packages")
        tls = tls_context(root)
        for name in names:
            bench.run(name, case, root)  # warms its caches
        for _ in range(runs):
            for name, figures in samples.items():
                figures["start_ms"].append(bench.start_ms(name, case, root))
                figures["memory_mib"].append(bench.run(name, case, root, sample=True)[2] / 2**20)
                requests = bench.run(name, case, root, reads=STEPS)[1]
                figures["step_ms"].append((requests[-1].time - requests[0].time) / STEPS * 1000)
            samples["cuecard"]["tls_start_ms"].append(bench.start_ms("cuecard", case, root, tls=tls))
    return {
        name: {k: round(statistics.median(v), 1) for k, v in each.items()} for name, each in samples.items()
    }


def main():
    parser = argparse.ArgumentParser(description="Measure cuecard beside other agents.")
    parser.add_argument("--install", type=Path, required=True, help="made by conformance/install.sh")
    parser.add_argument("--cuecard", default=str(Path(sys.executable).with_name("cuecard")))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    runner = record.Runner([args.install.resolve()], Path(tempfile.gettempdir(), "recordings"))
    results = measure(Bench(runner, args.cuecard), ["cuecard", *args.agents], args.runs)

    print("| Agent | " + " | ".join(FIGURES.values()) + " |\n|---|" + "--:|" * len(FIGURES))
    for name, figures in results.items():
        version = runner.version(AGENTS[name]) if name in AGENTS else cuecard.__version__
        print(f"| {name} {version} | " + " | ".join(f"{figures[key]:,g}" for key in FIGURES) + " |")
    ratios = (results["cuecard"][key] / min(results[name][key] for name in args.agents) for key in FIGURES)
    print("| cuecard / best peer | " + " | ".join(f"{ratio:.2f}" for ratio in ratios) + " |")
    print(f"\ncuecard's start over TLS: {results['cuecard']['tls_start_ms']} ms")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

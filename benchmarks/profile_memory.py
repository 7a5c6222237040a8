"""Peak memory of `ammeter profile --trace` on a 1 GB trace, made by repeating a small one.

python benchmarks/profile_memory.py TRACE.json.gz
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile

SIZE = 10**9
NUMBERED = ("correlation", "External id", "Sequence number")


def write_repeated(source, file):
    """A hard case for its size: only timed events, no white space, and new shapes in every copy."""
    with gzip.open(source) as text:
        events = [event for event in json.load(text)["traceEvents"] if event["ph"] == "X"]
    length = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)
    numbered = [(e["args"], key) for e in events for key in NUMBERED if key in e.get("args", ())]
    spans = {key: max((args[k] for args, k in numbered if k == key), default=0) + 1 for key in NUMBERED}
    shapes = [s for e in events for s in e.get("args", {}).get("Input Dims", ()) if s and type(s[0]) is int]
    file.write('{"traceEvents":[')
    copies = 0
    while file.tell() < SIZE:
        file.write("," * (copies > 0) + json.dumps(events, separators=(",", ":"))[1:-1])
        copies += 1
        for event in events:
            event["ts"] = round(event["ts"] + length, 3)
            if event["name"].startswith("ProfilerStep#"):
                event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + 1000}"
        for args, key in numbered:
            args[key] += spans[key]
        for shape in shapes:
            shape[0] += 8
    file.write("]}")
    return copies * len(events)


def main():
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        events = write_repeated(sys.argv[1], file)
        file.flush()
        command = [sys.executable, "-m", "ammeter", "profile", "--trace", file.name]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("ammeter failed")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = usage.ru_utime + usage.ru_stime
        print(
            f"{file.tell() / 1e9:.2f} GB, {events:,} events: {peak / 1e9:.2f} GB at peak, {seconds:.0f} CPU s"
        )


if __name__ == "__main__":
    main()

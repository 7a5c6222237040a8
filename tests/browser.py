"""Opens a page in headless Chromium, and talks to it over the DevTools pipe."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

TIMEOUT_S = 180
FLAGS = [
    "--headless",
    "--no-sandbox",  # containers run tests as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--remote-debugging-pipe",
]


class Page:
    def __init__(self, process):
        self._process, self._unread, self._events, self._last_id, self._session = process, b"", [], 0, {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self._call(f"{domain}.enable")

    def load(self, path):
        self._events.clear()
        self._call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self.evaluate("location.protocol == 'file:' && document.readyState == 'complete'"):
            select.select([], [], [], 0.05)

    def resize(self, width):
        self._call(
            "Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False
        )

    def evaluate(self, expression):
        reply = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent.trim())"
        )

    def screenshot(self, path):
        reply = self._call("Page.captureScreenshot", captureBeyondViewport=True)
        Path(path).write_bytes(base64.b64decode(reply["data"]))

    def problems(self):
        """Requests beyond the page itself, errors in the console, and content wider than the window."""
        wide = self.evaluate("document.documentElement.scrollWidth > innerWidth")
        urls = [e["request"]["url"] for e in self._seen("Network.requestWillBeSent")][1:]
        errors = [e["entry"]["text"] for e in self._seen("Log.entryAdded") if e["entry"]["level"] == "error"]
        return [url for url in urls if not url.startswith("data:")] + errors + ["too wide"] * wide

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **params):
        self._last_id += 1
        request = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._last_id:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT_S)[0], "Chromium does not answer"
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has exited"
            self._unread += chunk
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)


@contextmanager
def open_page(path, width=1100):
    """Skips the test where there is no Chromium."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, *FLAGS]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], start_new_session=True, **pipes
        ) as process:
            try:
                page = Page(process)
                page.resize(width)
                page.load(path)
                yield page
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

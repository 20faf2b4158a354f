"""A minimal DevTools protocol client that controls headless Chromium over a pipe."""

import contextlib
import itertools
import json
import shutil
import subprocess

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CHROMIUM_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


class BrowserTab:
    def __init__(self, process):
        self.process = process
        self.events = []
        self.session = {}
        self._message_ids = itertools.count(1)
        self._read_buffer = b""
        target = self.call_method("Target.createTarget", url="about:blank")
        self.session = self.call_method("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Network", "Runtime", "Log":
            self.call_method(f"{domain}.enable")

    def call_method(self, method, **parameters):
        """Send a request and return its result. Events received in the meantime are appended to `events`."""
        request = {"id": next(self._message_ids), "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._read_message()).get("id") != request["id"]:
            self.events.append(message)
        return message["result"]

    def _read_message(self):
        while b"\0" not in self._read_buffer:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium has exited."
            self._read_buffer += chunk
        message, _, self._read_buffer = self._read_buffer.partition(b"\0")
        return json.loads(message)

    def load_file(self, path):
        self.call_method("Page.navigate", url=path.as_uri())
        self.evaluate_script(
            "new Promise(resolve => document.readyState == 'complete' ? resolve() : onload = () => resolve())"
        )

    def evaluate_script(self, expression):
        response = self.call_method("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def get_events(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]


@contextlib.contextmanager
def open_tab(profile_directory):
    # Chromium reads requests from file descriptor 3, and writes responses to 4.
    redirect = "sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"
    command = [*redirect, CHROMIUM_PATH, *CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield BrowserTab(process)
        finally:
            process.terminate()

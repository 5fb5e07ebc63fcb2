"""The browser tests have these fixtures: Chromium, a viewer on disk, and a web server."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

SLOW_FILE_PIECES = (400, 1500)  # The server waits at a gate after each of these many bytes.


@pytest.fixture(scope="module")
def browser():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, paths), None)
    if not path:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Yield a fresh tab, and fail the test if a script in it throws."""
    context = browser.new_context()
    page = context.new_page()
    uncaught_errors = []
    page.on("pageerror", lambda error: uncaught_errors.append(error))
    yield page
    context.close()
    assert not uncaught_errors


@pytest.fixture
def viewer(cli, page):
    """Yield a function that writes a viewer, and opens it from disk with the network off."""
    schemes = []

    def open_viewer(*options):
        assert cli("viewer", *options).status == 0
        page.context.set_offline(True)
        page.on("request", lambda request: schemes.append(request.url.partition(":")[0]))
        page.goto(Path("viewer.html").absolute().as_uri())
        return page

    yield open_viewer
    assert set(schemes) <= {"file", "blob", "data"}
    assert schemes.count("file") == 1


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder, with the faults that its `Server` is set to have."""

    def do_GET(self):
        for part, status in self.server.statuses.items():
            if part in self.path:
                self.send_error(status)
                return
        super().do_GET()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def copyfile(self, source, target):
        if self.path == "/slow.bin":
            for length, gate in zip(SLOW_FILE_PIECES, self.server.gates, strict=True):
                target.write(source.read(length))
                gate.wait(60)
            if self.server.cuts_slow_file:
                return
        super().copyfile(source, target)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A web server on a free port of this machine, which sends `slow.bin` a piece at a time."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.gates = [threading.Event() for _ in SLOW_FILE_PIECES]
        self.cuts_slow_file = False  # If true, the connection ends after the last gate.
        self.statuses = {}  # A path that holds a key gets an error page with that key's status.


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        for gate in server.gates:
            gate.set()
        server.shutdown()

"""Opens pages in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

_CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_FLAGS = (
    "headless disable-gpu no-first-run disable-background-networking disable-component-update disable-sync "
    "allow-file-access-from-files dump-dom enable-logging=stderr"
)

needs_chromium = pytest.mark.skipif(not _CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")


def found_by(driver):
    """The JSON that a page writes into its element `found`. Nothing may appear in the console."""
    flags = [*_FLAGS.split(), f"user-data-dir={driver.absolute().with_name('profile')}"]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []
    command = [_CHROMIUM, *(f"--{flag}" for flag in flags), driver.absolute().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "CONSOLE" not in done.stderr
    return json.loads(unescape(re.search(r'<pre id="found">(.*?)</pre>', done.stdout, re.S)[1]))

"""A fault leaves earlier outputs whole, and progress shows only on a terminal."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

ARCHSIM = [sys.executable, "-m", "archsim"]
WRITES = ["run", "kea1", "gemm", "--report", "out", "--trace", "out/trace.json", "--output", "out/y.npy"]


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_a_full_disk_leaves_the_earlier_report(cli):
    cli(*WRITES)
    before = contents()

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    done = subprocess.run([*ARCHSIM, *WRITES, "--param", "m=9"], preexec_fn=small_disk, capture_output=True, text=True)

    assert (done.returncode, done.stdout, contents() == before) == (2, "", True)
    assert "cannot be written (File too large)" in done.stderr


def test_ctrl_c_while_writing_leaves_the_earlier_report(cli, monkeypatch):
    cli(*WRITES)
    before, write = contents(), Path.write_bytes

    def interrupted(path, data):
        write(path, data[:10] if "roofline" in path.name else data)
        if "roofline" in path.name:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)

    assert (cli(*WRITES, "--param", "m=9")[0], contents() == before) == (130, True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "kea1", "gemm", "--trace", "t.json", "--report", "file/out"],
        ["compile", "xdna2", "gemm", "-o", "file/a.yaml"],
        ["sweep", "kea1", "gemm", "--vary", "m=1", "-o", "file/a.csv"],
    ],
)
def test_a_place_that_cannot_be_written_gets_a_message_and_no_file(cli, arguments):
    Path("file").touch()

    status, _, err = cli(*arguments)

    assert (status, "cannot be written" in err, os.listdir()) == (2, True, ["file"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_gets_a_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*ARCHSIM, "list"], stdout=full, stderr=subprocess.PIPE, text=True)

    assert (done.returncode, done.stderr) == (2, "The output: No space left on device. Check the path and the disk.\n")


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(tmp_path):
    at_once = "from archsim.cli import main, options; options._QUIET_SECONDS = 0; main()"
    command = [sys.executable, "-c", at_once, "run", "kea1", "conv", "--json"]
    screen, terminal = os.openpty()

    running = subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    # Read as it runs, or a slow run fills the terminal and waits for ever. Linux ends a terminal with an error.
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while more := reader.read(2**16):
            shown += more

    assert (running.wait(), b"Compiling" in shown) == (0, True)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    status, _, err = cli("sweep", "kea1", "gemm", "--vary", "m=1", "-o", "a.csv", "--scheduler", "tcp://127.0.0.1:1")

    assert (status, "'.[cluster]'" in err) == (2, True)

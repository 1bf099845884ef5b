"""Arm's TOSA tools, as an outside judge. They pin their own NumPy, so they live in a folder of their own:

pip install --no-deps --target FOLDER tosa-tools && export ARCHSIM_TOSA_TOOLS=FOLDER
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

needs_tosa_tools = pytest.mark.skipif(
    "ARCHSIM_TOSA_TOOLS" not in os.environ, reason="needs tosa-tools; see tests/tosa_tools_driver.py"
)
_TARGET = "--tosa-attach-target=profiles=pro_int,pro_fp extensions=doubleround specification_version=1.0"


def tool(name, *arguments):
    program = Path(os.environ["ARCHSIM_TOSA_TOOLS"], "tosa_tools", "bin", name)
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, (done.stderr + done.stdout)[:2000]
    return done.stdout


def validated(path):
    """The file as the newest MLIR prints it, once it is found to keep to version 1.0 of the specification."""
    printed = path.with_name("printed.mlir")
    tool("tosa-opt", path, _TARGET, "--tosa-validate=strict-op-spec-alignment", "-o", printed)
    return printed


def on_reference_model(path, inputs, output_count):
    folder, flags = path.parent, []
    tool("tosa-translate", "--serialize", path, "-o", folder / "m.tosa")
    for number, value in enumerate(inputs):
        np.save(folder / f"TosaInput_{number}.npy", value.view(np.int8) if value.dtype == np.uint8 else value)
    for flag, stem, count in (("ifm", "TosaInput", len(inputs)), ("ofm", "TosaOutput", output_count)):
        names = [f"{stem}_{number}" for number in range(count)]
        flags += [f"--{flag}_name={','.join(names)}", f"--{flag}_file={','.join(f'{name}.npy' for name in names)}"]
    tool("tosa_reference_model", "--tosa_file=m.tosa", f"--flatbuffer_dir={folder}", f"--output_dir={folder}", *flags)
    return [np.load(folder / f"{name}.npy") for name in names]

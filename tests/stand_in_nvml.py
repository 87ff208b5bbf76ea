"""Eight healthy GPUs behind a library that stands in for NVML."""

import subprocess
from importlib.metadata import files
from pathlib import Path

HEALTHY = """\
init 0
driver 580.1
count 8
handle 0
name NVIDIA H100 80GB HBM3
width 16
generation 5
trained 5
replays 1000000
nvlinks 18
processes 0
recovery 0
ecc 0
old_ecc 7
corrected 900
remap 3 1 0 0
clocks 0x5
fabric 3 0
"""


def build(folder):
    header = next(file for file in files("nvidia-nvml-dev-cu12") if file.name == "nvml.h").locate()
    library, source = Path(folder, "libnvidia-ml.so.1"), Path(__file__).with_suffix(".c")
    options = ["-shared", "-fPIC", "-Werror", f"-Wl,-soname,{library.name}", f"-I{header.parent}"]
    subprocess.run(["gcc", *options, "-o", library, source], check=True)
    return library

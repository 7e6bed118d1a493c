"""Stands in for ncu: takes its options, filters launches as it does, and prints pages of the same shape."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

ELAPSED, ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"
# Each metric's unit, and its value for a streaming kernel, one with bank conflicts, one that waits, and a product.
KINDS = ["stream", "conflict", "panel", "gemm"]
METRICS = {
    "device__attribute_multiprocessor_count": ("", 132, 132, 132, 132),
    "dram__bytes.sum.per_second": ("Gbyte/s", 2950.5, 900, 100, 400),
    f"gpu__compute_memory_throughput{ELAPSED}": ("%", 88, 90, 20, 40),
    f"gpu__dram_throughput{ELAPSED}": ("%", 88, 27, 3, 12),
    f"l1tex__throughput{ACTIVE}": ("%", 30, 90, 20, 40),
    f"sm__throughput{ELAPSED}": ("%", 15, 20, 25, 85),
    f"sm__pipe_tensor_cycles_active{ACTIVE}": ("%", 0, 0, 0, 85),
    f"smsp__issue_active{ACTIVE}": ("%", 15, 7, 25, 20),
    f"sm__warps_active{ACTIVE}": ("%", 48, 47, 45, 12),
    "sm__maximum_warps_per_active_cycle_pct": ("%", 50, 50, 50, 12.5),
    "launch__occupancy_limit_registers": ("block", 4, 4, 4, 1),
    "launch__occupancy_limit_warps": ("block", 8, 8, 8, 8),
    "launch__registers_per_thread": ("register/thread", 64, 64, 64, 168),
    "launch__shared_mem_per_block_static": ("byte/block", 0, 4096, 0, 0),
    "launch__waves_per_multiprocessor": ("", 1.94, 1.94, 1.94, 7.76),
    "lts__t_sector_hit_rate.pct": ("%", "", "n/a", 80, 70),
    "memory_l1_wavefronts_shared": ("sectors", 0, 3200, 100, 100),
    "memory_l1_wavefronts_shared_ideal": ("sectors", 0, 200, 100, 100),
    STALL.format("barrier"): ("inst", 0, 1, 6, 0),
    STALL.format("long_scoreboard"): ("inst", 19, 2, 1, 0),
    STALL.format("mio_throttle"): ("inst", 0, 16, 2, 0),
    STALL.format("selected"): ("inst", 1, 1, 1, 1),
}
SOURCE_HEADER = ["Line No", "Source", "Address", "Source", "# Samples", "stall_barrier", "stall_long_sb"]

words = sys.argv[1:]
out = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")


def option(name):
    return words[words.index(name) + 1]


def collect():
    Path(os.environ["NCU_WORDS"]).write_text(json.dumps(words))
    report, log = (Path(option(name).replace("%%", "%")) for name in ("--export", "--log-file"))
    if error := os.environ.get("NCU_ERROR"):
        log.write_text(f"==ERROR== {error}\n")
        return 1
    seen = log.with_name("seen")
    seen.write_text("")
    status = subprocess.call(words[words.index("--export") + 2 :], env={**os.environ, "SEEN_BY_NCU": str(seen)})
    pattern = option("--kernel-name").removeprefix("regex:") if "--kernel-name" in words else ""
    launches = [json.loads(line) for line in seen.read_text().splitlines()]
    taken = [launch for launch in launches if re.search(pattern, re.search(r"(\w+)([<(]|$)", launch[0])[1])]
    report.write_text(json.dumps(taken[: int(option("--launch-count"))]))
    return status


def raw_page(launches):
    identity = ["ID", "Process Name", "Host Name", "Kernel Name", "Block Size", "Grid Size"]
    out.writerow([*identity, "gpu__time_duration.sum", *METRICS])
    out.writerow([*[""] * len(identity), "ns", *(unit for unit, *_ in METRICS.values())])
    for index, (name, blocks, microseconds) in enumerate(launches):
        kind = next(position for position, kind in enumerate(KINDS, 1) if kind in name)
        shown = [index, "python", "secret-host", name, "(256, 1, 1)", f"({blocks}, 1, 1)", microseconds * 1000]
        out.writerow([*shown, *(values[kind] for values in METRICS.values())])


def source_page(name):
    if "gemm" not in name:  # libraries ship without line information
        out.writerows([["File Path", "/home/secret-user/step.cu"], ["Function Name", name], SOURCE_HEADER])
        out.writerow([12, "float v = x[i]; // [bold], first\r", "-", "-", 30, 0, 30])
        out.writerow(["", "", "0x7f00", "LDG.E R2, [R2.64]", 30, 0, 30])
        out.writerow(["", "", "...", "...", "-", "-", "-"])
        out.writerows([["File Path", "/home/secret-user/sync.cuh"], ["Function Name", name], SOURCE_HEADER])
        out.writerow([7, 'asm("bar.sync 0;");', "-", "-", 70, 60, 10])


def show():
    try:
        launches = json.loads(Path(option("--import")).read_text())
    except ValueError:
        print("==ERROR== Failed to load report file")
        return 1
    print("==WARNING== Could not deploy stock section files")
    if option("--page") == "raw":
        raw_page(launches)
    else:
        source_page(launches[int(option("--launch-skip"))][0])
    return 0


if words == ["--help"]:
    print("--clock-control arg (=base)\n--pipeline-boost-state arg (=stable)")
elif words == ["--version"]:
    print("Version 2025.3.1.0 (build 1) (public-release)")
else:
    sys.exit(show() if "--import" in words else collect())

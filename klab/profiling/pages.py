"""Reads the CSV pages that ncu prints of a report."""

import csv
import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PureWindowsPath

from klab.profiling.kernel_names import short_name
from klab.records.profiles import Counters, HotLine, Resources

_ELAPSED, _ACTIVE = ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"
_MEMORY_UNITS = {
    "DRAM": f"gpu__dram_throughput{_ELAPSED}",
    "L2": f"lts__throughput{_ELAPSED}",
    "L1 and shared": f"l1tex__throughput{_ACTIVE}",
}
_COMPUTE_UNITS = {
    "tensor cores": f"sm__pipe_tensor_cycles_active{_ACTIVE}",
    "FMA": f"sm__pipe_fma_cycles_active{_ACTIVE}",
    "FP64": f"sm__pipe_fp64_cycles_active{_ACTIVE}",
    "integer and logic": f"sm__pipe_alu_cycles_active{_ACTIVE}",
    "load and store": f"sm__inst_executed_pipe_lsu{_ACTIVE}",
    "special functions": f"sm__inst_executed_pipe_xu{_ACTIVE}",
    "instruction issue": f"smsp__issue_active{_ACTIVE}",
}
_LIMITERS = {"threads": "warps", "block slots": "blocks", "registers": "registers", "shared memory": "shared_mem"}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_SOURCE_STALLS = {
    "dispatch": "dispatch_stall",
    "imc": "imc_miss",
    "lg": "lg_throttle",
    "long_sb": "long_scoreboard",
    "math": "math_pipe_throttle",
    "mio": "mio_throttle",
    "no_inst": "no_instruction",
    "short_sb": "short_scoreboard",
    "sleep": "sleeping",
    "tex": "tex_throttle",
}
_SCALES = {
    "%": 0.01, "Kbyte": 1e3, "Mbyte": 1e6, "Gbyte": 1e9, "Tbyte": 1e12,
    "ns": 1e-9, "us": 1e-6, "ms": 1e-3, "nsecond": 1e-9, "usecond": 1e-6, "msecond": 1e-3,
}  # fmt: skip
_HOT_LINES = 8
_LEAST_HOT = 0.02


def read_raw(page: str) -> list[Counters]:
    rows = _rows(page)
    start = next((index for index, row in enumerate(rows) if row[0] == "ID" and "Kernel Name" in row), len(rows))
    if len(rows) < start + 3:
        return []
    header, units, *launches = rows[start:]
    measured = []
    for number, row in enumerate((row for row in launches if len(row) == len(header)), 1):
        metrics = {
            name: value * _SCALES.get(unit.partition("/")[0], 1)
            for name, unit, text in zip(header, units, row, strict=False)
            if (value := _number(text)) is not None
        }
        measured.append(_counters(number, dict(zip(header, row, strict=True)), metrics))
    return measured


def _counters(number: int, cells: Mapping[str, str], metrics: Mapping[str, float]) -> Counters:
    def present(names: Mapping[str, str]) -> dict[str, float]:
        return _largest_first({label: metrics[name] for label, name in names.items() if name in metrics})

    def excess(name: str) -> float | None:
        actual, ideal = metrics.get(name), metrics.get(f"{name}_ideal")
        return max(0.0, 1 - ideal / actual) if actual and ideal is not None else None

    cycles = {found[1]: value for name, value in metrics.items() if (found := _STALL.fullmatch(name)) and value}
    local, others = (metrics.get(f"memory_l2_theoretical_sectors_{space}", 0) for space in ("local", "global"))
    grid, block = ([int(n) for n in re.findall(r"\d+", cells.get(f"{part} Size", ""))] for part in ("Grid", "Block"))
    return Counters(
        number,
        short_name(cells["Kernel Name"]),
        grid,
        block,
        seconds=metrics.get("gpu__time_duration.sum", 0),
        sm_count=int(metrics.get("device__attribute_multiprocessor_count", 0)),
        resources=_resources(metrics),
        achieved_occupancy=metrics.get(f"sm__warps_active{_ACTIVE}"),
        memory=metrics.get(f"gpu__compute_memory_throughput{_ELAPSED}", 0),
        compute=metrics.get(f"sm__throughput{_ELAPSED}", 0),
        memory_units=present(_MEMORY_UNITS),
        compute_units=present(_COMPUTE_UNITS),
        dram_bytes_per_s=metrics.get("dram__bytes.sum.per_second"),
        l2_hit_rate=metrics.get("lts__t_sector_hit_rate.pct"),
        stalls=_largest_first({reason: value / sum(cycles.values()) for reason, value in cycles.items()}),
        shared_excess=excess("memory_l1_wavefronts_shared"),
        global_excess=excess("memory_l2_theoretical_sectors_global"),
        local_traffic=local / (local + others) if local else None,
    )


def _resources(metrics: Mapping[str, float]) -> Resources:
    names = {label: f"launch__occupancy_limit_{name}" for label, name in _LIMITERS.items()}
    limits = {label: metrics[name] for label, name in names.items() if name in metrics}
    limiter = min(limits, key=limits.__getitem__, default="")
    return Resources(
        registers=int(metrics.get("launch__registers_per_thread", 0)),
        shared_bytes=round(
            sum(metrics.get(f"launch__shared_mem_per_block_{kind}", 0) for kind in ("static", "dynamic"))
        ),
        blocks_per_sm=int(limits.get(limiter, 0)),
        occupancy=metrics.get("sm__maximum_warps_per_active_cycle_pct", 0),
        limiter=limiter,
        waves=metrics.get("launch__waves_per_multiprocessor", 0),
    )


def read_source(page: str) -> list[HotLine]:
    """The hottest lines of one launch. Each file has rows of its own, and a line's row sums its instructions."""
    samples: Counter[tuple[str, str]] = Counter()
    stalls: dict[tuple[str, str], Counter[str]] = {}
    file, header = "", [""]
    for row in _rows(page):
        if row[0] == "File Path" and len(row) > 1:
            file = PureWindowsPath(row[1]).name  # which takes either kind of slash
        elif row[0] == "Line No":
            header = row
        elif row[0].isdecimal() and len(row) >= len(header) > 2:
            # From the right, since a line of source with quotes in it may have been split into several cells.
            cells = dict(zip(header[:1:-1], row[::-1], strict=False))
            line = (f"{file}:{row[0]}", ",".join(row[1 : len(row) - len(header) + 2]).strip())
            samples[line] += int(_number(cells.get("# Samples", "")) or 0)
            for column, text in cells.items():
                if found := re.fullmatch(r"stall_(\w+)", column):
                    reason = _SOURCE_STALLS.get(found[1], found[1])
                    stalls.setdefault(line, Counter())[reason] += int(_number(text) or 0)
    total = samples.total()
    return [
        HotLine(*line, count / total, next((reason for reason, _ in stalls.get(line, Counter()).most_common(1)), ""))
        for line, count in samples.most_common(_HOT_LINES)
        if count and count >= _LEAST_HOT * total
    ]


def _rows(page: str) -> list[list[str]]:
    """Each line by itself, so that a stray quote in one cannot swallow the next."""
    csv.field_size_limit(max(csv.field_size_limit(), len(page)))
    lines = re.sub(r'[\r\n]+(?=",)', "", page).split("\n")  # a line of a CRLF source keeps its line break
    return [row for line in lines for row in csv.reader([line.replace("\r", "")]) if row]


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _largest_first(shares: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(shares.items(), key=lambda item: -item[1]))

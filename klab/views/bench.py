"""What `klab bench` shows."""

from statistics import geometric_mean, median

from klab.catalog.variants import BASELINE
from klab.records import Record, Result, Status
from klab.views import units
from klab.views.blocks import Block, Line, Table
from klab.views.common import explanations, gate_tiers, heading, share_cell, status_cell


def view(record: Record) -> list[Block]:
    baseline = {r.label: r.timing.seconds for r in record.results if r.variant == BASELINE and r.timing}
    tiers = gate_tiers(record.results)[:1]
    table = Table(
        ["case", "variant", ">call", ">device", ">vs torch", ">× floor", ">rate", *(f">{t} gate" for t in tiers), ""]
    )
    order = list(dict.fromkeys(result.label for result in record.results))
    previous = None
    for result in sorted(record.results, key=lambda result: order.index(result.label)):
        check = result.check
        table.rows.append(
            [
                result.label if result.label != previous else "",
                result.variant + (f" → {check.route}" if check.route else ""),
                *_time_cells(result, baseline.get(result.label)),
                *(share_cell(check, tier) for tier in tiers),
                "" if check.status == Status.PASS and not check.emulated else status_cell(check),
            ]
        )
        previous = result.label
    timing = next((result.timing for result in record.results if result.timing), None)
    method = [f"ranked by {timing.clock} time", f"{timing.cache} cache"] if timing else []
    answers = [_answer(name, record.results, baseline) for name in record.variants]
    return [heading(record, *method), table, *explanations(record), *filter(None, answers)]


def _time_cells(result: Result, baseline_s: float | None) -> list[str]:
    timing, floor = result.timing, result.floor
    if timing is None:
        return [""] * 5
    seconds, rate = timing.seconds, ""
    if floor and floor.arithmetic_s > floor.memory_s:
        rate = f"{units.digits(floor.flops / seconds / 1e12)} TFLOP/s"
    elif floor:
        rate = f"{units.digits(floor.bytes / seconds / 1e9)} GB/s"
    return [
        *(units.duration(median(samples)) if samples else "" for samples in (timing.call_s, timing.device_s)),
        f"{units.digits(baseline_s / seconds)}×" if baseline_s and result.variant != BASELINE else "",
        units.digits(seconds / floor.seconds) if floor else "",
        rate,
    ]


def _answer(variant: str, results: list[Result], baseline: dict[str, float]) -> Line | None:
    timed = [(result, result.timing.seconds) for result in results if result.variant == variant and result.timing]
    if not timed:
        return None
    text = f"{variant} takes {units.duration(geometric_mean(seconds for _, seconds in timed))}"
    if len(timed) > 1:
        text += f" (geometric mean of {len(timed)} cases)"
    if variant != BASELINE and all(result.label in baseline for result, _ in timed):
        text += f", {units.digits(geometric_mean(baseline[r.label] / s for r, s in timed))}× torch's speed"
    if over_floor := [seconds / result.floor.seconds for result, seconds in timed if result.floor]:
        text += f", {units.digits(geometric_mean(over_floor))} × the floor"
    return Line(text + ".")

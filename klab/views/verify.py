"""What `klab verify` shows."""

from collections import Counter

from klab.records import Record, Result, Status
from klab.views import units
from klab.views.blocks import Block, Line, Table
from klab.views.common import explanations, gate_tiers, heading, share_cell, status_cell


def view(record: Record) -> list[Block]:
    tiers = gate_tiers(record.results)
    table = Table(["variant", "case", "route", *(f">{tier} gate" for tier in tiers), "result"])
    for result in record.results:
        check = result.check
        variant = result.variant if len(record.variants) > 1 else ""
        table.rows.append(
            [variant, result.label, check.route or "", *(share_cell(check, t) for t in tiers), status_cell(check)]
        )
    answers = [
        _answer(name, [r for r in record.results if r.variant == name]) for name in dict.fromkeys(record.variants)
    ]
    return [heading(record, "share of each error bound used"), table, *explanations(record), *answers]


def _answer(variant: str, results: list[Result]) -> Line:
    statuses = Counter(result.check.status for result in results)
    failed = sum(count for status, count in statuses.items() if status.failed)
    tried = failed + statuses[Status.PASS] + statuses[Status.KNOWN_LIMIT]
    asides = [
        *([units.count(statuses[Status.KNOWN_LIMIT], "known limit")] if statuses[Status.KNOWN_LIMIT] else []),
        *([f"{len(results) - tried} not run"] if len(results) > tried else []),
        *(["emulated on the CPU"] if any(result.check.emulated for result in results) else []),
    ]
    aside = f" ({'; '.join(asides)})" if asides else ""
    if failed:
        return Line(f"{variant} fails {failed} of {units.count(tried, 'case')}{aside}.", "bad")
    if not tried:
        return Line(f"{variant} was not checked: it ran on no case.", "warning")
    return Line(f"{variant} passes {statuses[Status.PASS]} of {units.count(tried, 'case')}{aside}.", "good")

"""What `klab ab` shows."""

from klab.records import Record, Status, Verdict
from klab.views import units
from klab.views.blocks import Block, Line, Table
from klab.views.common import explanations, gate_tiers, heading, status_cell

_WORDS = {
    Verdict.A_FASTER: Line("faster", "good"),
    Verdict.B_FASTER: Line("slower", "bad"),
    Verdict.EQUIVALENT: Line("same"),
    Verdict.INCONCLUSIVE: Line("cannot tell", "quiet"),
}


def view(record: Record) -> list[Block]:
    a, b = record.variants
    tiers = gate_tiers(record.results)[:1]
    table = Table(["case", f">{a}", f">{b}", ">ratio", "95% interval", "", *(f">{tier} gate" for tier in tiers)])
    comparisons = {row.label: row for row in record.comparisons}
    for pair in zip(record.results[::2], record.results[1::2], strict=False):
        row = comparisons.get(pair[0].label)
        times = [units.duration(side.timing.seconds) if side.timing else status_cell(side.check) for side in pair]
        ratio = [f"{row.ratio:.3f}", "[{:.3f}, {:.3f}]".format(*row.interval), _WORDS[row.verdict]] if row else [""] * 3
        shares = [" / ".join(units.share(side.check.share(tier)) or "–" for side in pair) for tier in tiers]
        table.rows.append([pair[0].label, *times, *ratio, *shares])
    rounds = sum(row.rounds for row in record.comparisons)
    verified = all(result.check.status in (Status.PASS, Status.KNOWN_LIMIT) for result in record.results)
    title = heading(record, units.count(rounds, "paired round"), "both sides verified" * verified)
    return [title, table, *explanations(record), _answer(record)]


def _answer(record: Record) -> Line:
    a, b = record.variants
    if record.verdict == Verdict.INVALID:
        failed = dict.fromkeys(result.variant for result in record.results if result.check.status.failed)
        return Line(f"No verdict: {' and '.join(failed)} failed on the timed inputs.", "bad")
    if record.ratio is None or record.interval is None:
        return Line("No verdict: nothing could be timed on both sides.", "warning")
    ratio, (low, high) = record.ratio, record.interval
    if record.verdict == Verdict.A_FASTER:
        return Line(f"{a} takes {1 - ratio:.1%} less time than {b} ({1 - high:.1%} to {1 - low:.1%}).", "good")
    if record.verdict == Verdict.B_FASTER:
        return Line(
            f"{b} takes {1 - 1 / ratio:.1%} less time than {a} ({1 - 1 / low:.1%} to {1 - 1 / high:.1%}).", "good"
        )
    span = f"{a} / {b} is {ratio:.3f}, between {low:.3f} and {high:.3f}"
    if record.verdict == Verdict.EQUIVALENT:
        return Line(f"{a} and {b} take the same time: {span}.")
    return Line(f"Cannot tell which is faster: {span}. A larger --budget may settle it.", "warning")

"""klab doctor"""

from klab.cli import options, terminal
from klab.runner.doctor import examine
from klab.views.blocks import Line, Table


def doctor(
    device: options.Device = None, timeout: options.Timeout = options.DEFAULT_TIMEOUT_S, json: options.Json = False
) -> None:
    """What works on this machine, and how to mend the rest."""
    with terminal.progress_bar() as progress:
        findings = examine(device, timeout, progress)
    if json:
        terminal.show_json({"findings": findings})
        return
    table = Table(["part", "", "found"])
    for finding in findings:
        table.rows.append(
            [finding.part, Line("works", "good") if finding.works else Line("missing", "warning"), finding.detail]
        )
    remedies = [Line(f"{finding.part}: {finding.remedy}") for finding in findings if not finding.works]
    terminal.show([table, *(remedies or [Line("Everything works.", "good")])])

"""The examples in the manual run as they are written."""

import re

from support import ROOT


def test_the_example_kernel_passes(lab, device):
    page = (ROOT / "docs/writing-a-kernel.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"^`(kernels/\S+)`\n\n```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        lab.write(name, text)
    outcome = lab.run("verify", "row_scale", "blocks", "rows", "--batch", 3, "--device", device, "--json")
    found = [(result["check"]["status"], result["check"]["own_kernels"]) for result in outcome.json["results"]]
    assert found == [("pass", ["scale_block"]), ("pass", ["scale_row"])]

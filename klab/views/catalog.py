"""What `klab list` shows."""

from klab.catalog.kernels import KernelInfo
from klab.catalog.variants import VariantInfo
from klab.tuning.inventory import SavedPreset, TunedRoute
from klab.views import units
from klab.views.blocks import Block, Heading, Line, Table


def flag_table(kernel: KernelInfo) -> Table:
    table = Table(["flag", "default", "meaning"])
    for flag in kernel.flags:
        meaning = ": ".join(filter(None, [flag.help, ", ".join(map(str, flag.choices))]))
        table.rows.append([flag.option, "" if flag.default is None else flag.format(flag.default), meaning])
    return table


def kernel_page(kernel: KernelInfo, variants: list[VariantInfo]) -> list[Block]:
    table = Table(["variant", "knobs", "idea"])
    limits = []
    for variant in variants:
        table.rows.append([variant.name, " ".join(_knob(variant, knob) for knob in variant.knobs), variant.summary])
        limits += [Line(f"{variant.name} {_miss(miss)}", "warning") for miss in variant.misses]
    limits.append(Line("Every variant also takes graph=true, which replays it as a CUDA graph.", "quiet"))
    suite = Line("; ".join(map(kernel.label, kernel.suite)))
    about: list[Block] = [Heading(kernel.name), Line(kernel.summary), Line(""), table, *limits]
    return [*about, Line(""), flag_table(kernel), Line(""), Heading(f"Ranked cases, by {kernel.clock} time"), suite]


def preset_table(presets: list[SavedPreset]) -> list[Block]:
    table = Table(["preset", "stands for", ""], [[p.name, p.variant, Line(p.problem, "warning")] for p in presets])
    return [Line(""), table] if presets else []


def route_tables(by_gpu: dict[str, list[TunedRoute]]) -> list[Block]:
    blocks: list[Block] = []
    for gpu, routes in by_gpu.items():
        table = Table(["case", "route", ">time", "tuned"])
        table.rows = [[route.label, route.variant, units.duration(route.seconds), route.tuned] for route in routes]
        blocks += [Line(""), Heading(f"Routes on {gpu}"), table]
        blocks += [Line(f"The route of {r.label} is skipped. {r.problem}", "warning") for r in routes if r.problem]
    return blocks or [Line(""), Line("No tuned routes: auto takes the kernel's defaults until `klab tune` has run.")]


def _knob(variant: VariantInfo, knob: str) -> str:
    default = variant.knobs[knob]
    others = [value for value in variant.choices.get(knob) or variant.space.get(knob, []) if value != default]
    return f"{knob}=" + "|".join(map(str, ["(by size)" if default is None else default, *others]))


def _miss(miss: dict[str, object]) -> str:
    def listed(values: object) -> str:
        return ", ".join(map(str, values)) if isinstance(values, list | tuple) else str(values)

    when = miss.get("when")
    knobs = "".join(f"with {knob}={listed(values)} " for knob, values in when.items()) if isinstance(when, dict) else ""
    gates = f"the {listed(miss['gates'])} gate" if "gates" in miss else "any gate"
    families = f" on {listed(miss['families'])}" if "families" in miss else ""
    limits = miss.get("up_to")
    sizes = "".join(f" up to {flag}={most}" for flag, most in limits.items()) if isinstance(limits, dict) else ""
    return f"{knobs}may miss {gates}{families}{sizes}: {miss.get('reason')}."

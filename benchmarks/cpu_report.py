"""The CPU benchmark's tables and chart."""

import importlib.metadata
import importlib.util
import os
import platform
import re
import statistics
import time
from collections.abc import Iterable
from pathlib import Path

import jax

from cpu_cases import Case
from cpu_race import HAVE_TORCH, PEERS, Result, arguments, jitted


def print_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    torch = f"torch {importlib.metadata.version('torch')}" if HAVE_TORCH else "no torch"
    print(f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores,", end=" ")
    print(f"jax {jax.__version__}, {torch}, XLA_FLAGS={os.environ.get('XLA_FLAGS', '')}")


def _print_row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name:<62} | {' | '.join(f'{cell:>13}' for cell in cells)} |", flush=True)


def _print_header(*titles: str) -> None:
    _print_row("", titles)
    _print_row("-" * 62, ["-" * 12 + ":"] * len(titles))


def print_races(races: Iterable[Result]) -> list[Result]:
    """Prints each result as it arrives, then a summary."""
    contenders = ("jax_cann", *PEERS, "floor")
    ratios = {"over stock": PEERS[:1], "over fastest": PEERS}
    _print_header(*contenders, *ratios)
    results = []
    for result in races:
        results.append(result)
        times = [
            f"{result.seconds[c] * 1e6:.0f} us" if c in result.seconds else "" for c in contenders
        ]
        _print_row(result.case.name, times + [f"{result.speedup(*r):.2f}" for r in ratios.values()])
    print()
    for title, rivals in ratios.items() if results else ():
        speedups = {result.case.name: result.speedup(*rivals) for result in results}
        worst = min(speedups, key=speedups.__getitem__)
        mean = statistics.geometric_mean(speedups.values())
        print(f"Speed {title}: geometric mean {mean:.2f}, least {speedups[worst]:.2f} ({worst})")
    return results


def print_compilation(cases: Iterable[Case]) -> None:
    """Prints the time to trace, lower and compile, and the scratch memory over the input's size."""
    _print_header("jax_cann", "its scratch", "stock JAX", "its scratch")
    for case in cases:
        arrays, cells = arguments(case), []
        for function in case.ours, case.stock:
            times = []
            for _ in range(3):
                jax.clear_caches()
                start = time.perf_counter()
                executable = jitted(case, function).lower(*arrays).compile()
                times.append(time.perf_counter() - start)
            scratch = executable.memory_analysis().temp_size_in_bytes / arrays[0].nbytes
            cells += [f"{statistics.median(times) * 1e3:.0f} ms", f"{scratch:.2f}"]
        _print_row(case.name, cells)


def draw_chart(results: list[Result], path: Path) -> None:
    if not importlib.util.find_spec("matplotlib"):
        print("No chart drawn. For one, run `pip install matplotlib`.")
        return
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, gradient in zip(panels, (False, True), strict=True):
        shown = [result for result in results if result.case.gradient == gradient]
        labels = [f"{result.case.operator}, {result.case.dtype}" for result in shown]
        panel.axvline(1, color="black", linewidth=1)
        for peer, marker in zip(PEERS, "os^", strict=True):
            if peer in shown[0].seconds:
                panel.plot([r.speedup(peer) for r in shown], labels, marker, label=peer)
        panel.set(title="value and gradient" if gradient else "value", xscale="log")
        panel.grid(alpha=0.3)
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    panels[0].set_xticks(ticks, [f"{tick}x" for tick in ticks])
    panels[0].minorticks_off()
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supxlabel(f"Times faster that jax_cann is, at about 4M elements, jax {jax.__version__}")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jax_cann"}):
        figure.savefig(path, metadata={"Date": None})
    print(f"Drew {path}")

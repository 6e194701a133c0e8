"""`make bench-peers`: schedmetrics and its peers, side by side. The method is in trial.py.

Each is then started afresh, killed halfway through a backlog, restarted, and compared with the truth.
With NAMES, only those run and no chart is written.
"""

from pathlib import Path

import click

from benchmarks import machine, targets, truth
from benchmarks.chart import bar_chart
from benchmarks.contenders import CONTENDERS
from benchmarks.trial import Trial, measure
from benchmarks.workloads import MAIN
from tests.support.processes import ROOT

USUAL = ["streams", "collector", "quix", "go"]
ALL = ["schedmetrics", "go-tuned", *USUAL]
COLUMNS = ["Consumer", "Events per CPU-second", "Events per second", "Peak memory", "Scrape", "After SIGKILL"]


def crash(address, contender, events):
    with Trial(address, contender, MAIN) as trial:
        share, samples = trial.crash(max(2, events // MAIN.events))
        expected = trial.expected
    short, over = truth.distance(samples, expected)
    wrong = sum(1 for _ in truth.differences(samples, expected))
    print(
        f"    killed {share:.0%} of the way; {wrong:,} of {len(expected):,} samples ended wrong", flush=True
    )
    gaps = [f"{gap:.2%} {word}" for gap, word in [(short, "lost"), (over, "counted twice")] if gap]
    return ", ".join(gaps) or (f"{wrong:,} samples wrong" if wrong else "exact")


def table(results, crashes):
    rows = [COLUMNS, ["---", *["--:"] * 4, "---"]]
    for name, result in results.items():
        rates = [f"{round(rate, -3):,.0f}" for rate in (result.per_cpu_second, result.per_second)]
        costs = [f"{result.megabytes:,.0f} MB", f"{result.scrape_seconds() * 1000:,.0f} ms"]
        rows.append([CONTENDERS[name].title, *rates, *costs, crashes.get(name, "not run")])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def judge(rates):
    ours = rates.get("schedmetrics")
    if ours and (usual := [name for name in USUAL if name in rates]):
        best = max(usual, key=rates.get)
        targets.at_least(f"Against the fastest usual peer ({CONTENDERS[best].title})", ours / rates[best], 2)
    if ours and "go-tuned" in rates:
        targets.at_least("Against the tuned Go consumer", ours / rates["go-tuned"], 1)
        targets.at_least("Against the tuned Go consumer, the goal", ours / rates["go-tuned"], 2)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CONTENDERS)), metavar="[NAMES]...")
@targets.length_options(seconds=4.7)
@click.option("--kill/--no-kill", default=True, help="Whether to do the SIGKILL runs.")
@click.option("--chart", type=Path, default=ROOT / "docs/benchmarks.svg", help="Where the chart goes.")
@click.option("--build-only", is_flag=True, help="Build the peers and stop.")
def main(names, runs, seconds, kill, chart, build_only):
    chosen = {name: CONTENDERS[name] for name in names or ALL}
    for contender in chosen.values():
        contender.build()
    if build_only:
        return
    results, crashes = {}, {}
    with machine.kafka() as address:
        for name, contender in chosen.items():
            results[name] = measure(address, contender, MAIN, runs, seconds)
            targets.describe(contender.title, results[name])
            if kill:
                crashes[name] = crash(address, contender, results[name].runs[0].events)
    results = dict(sorted(results.items(), key=lambda item: -item[1].per_cpu_second))
    rates = {name: result.per_cpu_second for name, result in results.items()}
    method = f"Medians of {runs} runs on {machine.description()}"
    print(f"\n{table(results, crashes)}\n\n{method}. Every timed run ended with the true totals.\n")
    judge(rates)
    if not names:
        bars = {CONTENDERS[name].title: rate for name, rate in rates.items()}
        chart.write_bytes(bar_chart("Events per CPU-second", method, bars, marked="schedmetrics"))
        print(f"Wrote {chart}")


if __name__ == "__main__":
    main()

"""A figure beside its target, and the flags that say how long to measure."""

import click


def _line(what, figure, target, met):
    print(f"{what:<66}{figure:>11}   target {target:<17}{'met' if met else 'MISSED'}", flush=True)


def at_least(what, figure, target, form="{:.2f}x"):
    _line(what, form.format(figure), f"{form.format(target)} or more", figure >= target)


def at_most(what, figure, target, form="{:.2f}x"):
    _line(what, form.format(figure), f"{form.format(target)} or less", figure <= target)


def untargeted(what, figure):
    print(f"{what:<66}{figure:>10.2f}x   no target", flush=True)


def describe(title, result):
    print(
        f"  {title:<34}{result.per_cpu_second:>10,.0f} events per CPU-second "
        f"({min(result.rates):,.0f} to {max(result.rates):,.0f}), {result.per_second:,.0f} a second, "
        f"{result.megabytes:,.0f} MB",
        flush=True,
    )


def length_options(seconds):
    runs = click.option("--runs", default=3, type=click.IntRange(1), show_default=True, help="Timed runs.")
    length = click.option(
        "--seconds", default=float(seconds), show_default=True, help="About how long each timed run lasts."
    )
    return lambda command: runs(length(command))

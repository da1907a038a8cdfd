"""The command: `python -m benchmarks`."""

import json
import pkgutil
import sys
from pathlib import Path

import click

from benchmarks import suites
from benchmarks.harness import report, runner
from benchmarks.harness.stores import Stores
from benchmarks.harness.suite import BOTH, Suite, load_suite

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(SUITES), metavar="[SUITE]...")
@click.option("--only", default="", metavar="NAME,...", help="Only these cases, contenders or variants.")
@click.option("--store", type=click.Choice([*BOTH, "redis"]), help="Only this store.")
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that the cases work.")
@click.option("--runs", type=click.IntRange(min=1), help="Runs of each case.  [default: 3; 1 with --quick]")
@click.option("--huge", is_flag=True, help="Include ten million rows of history.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Save every run.")
@click.option("--list", "list_only", is_flag=True, help="Show the suites and their names for --only.")
def main(
    names: tuple[str, ...],
    only: str,
    store: str | None,
    quick: bool,
    runs: int | None,
    huge: bool,
    json_file: Path | None,
    list_only: bool,
) -> None:
    """Time Sidework and its peers, and print Markdown tables. Without a SUITE, all of them run.

    Install with `pip install -e . --group bench`. The stores are throwaway ones, made under TMPDIR.
    The exit status is 1 if a case failed; a missed target is only reported.
    """
    chosen = {name: load_suite(name) for name in names or SUITES}
    if list_only:
        _show_names(chosen)
        return
    wanted = {name.strip() for name in only.split(",")} - {""}
    known = {name for suite in chosen.values() for group in runner.names_in(suite) for name in group}
    if unknown := wanted - known:
        raise click.UsageError(f"Nothing is called {', '.join(sorted(unknown))}. --list shows the names.")
    plans = {name: list(runner.plan(name, suite, wanted, store, huge)) for name, suite in chosen.items()}
    plans = {name: results for name, results in plans.items() if results}
    if not plans:
        raise click.UsageError("None of the chosen cases runs on that store.")

    runs = runs or (1 if quick else 3)
    saved = {"machine": report.machine(), "runs": runs, "quick": quick, "suites": {}}
    _save(saved, json_file)  # A path that cannot be written shows now, not after the runs.
    click.echo(f"# Benchmarks\n\n{saved['machine']}. Runs behind each median: {runs}.\n")
    if quick:
        click.echo("**With --quick the sizes are tiny: the figures and outcomes mean nothing.**\n")
    with Stores() as stores:
        for name, results in plans.items():
            runner.run(results, stores, runs, quick)
            click.echo(report.markdown(name, chosen[name], results))
            saved["suites"][name] = report.as_json(chosen[name], results)
            saved["servers"] = stores.versions
            _save(saved, json_file)
        if stores.versions:
            click.echo(f"Servers, on default settings: {', '.join(stores.versions.values())}.")
    sys.exit(any(result.failed for results in plans.values() for result in results))


def _show_names(chosen: dict[str, Suite]) -> None:
    for name, suite in chosen.items():
        click.echo(name)
        for case in suite.cases.values():
            click.echo(f"  {case.name:<22}{', '.join(variant.name for variant in case.variants)}".rstrip())


def _save(saved: object, path: Path | None) -> None:
    if path:
        try:
            path.write_text(json.dumps(saved, indent=2) + "\n")
        except OSError as error:
            raise click.FileError(str(path), error.strerror) from error


if __name__ == "__main__":
    main()

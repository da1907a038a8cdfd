"""Chooses the trials, and runs each in a process and a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks.harness.probe import STAMP_BYTES
from benchmarks.harness.stores import CHECKOUT, Stores, missing_program
from benchmarks.harness.suite import Case, Figures, Suite, Variant

LONGEST_TRIAL = 3600


class TrialFailed(Exception):
    pass


@dataclass
class Result:
    """All runs of one trial."""

    suite: str
    case: Case
    variant: Variant
    store: str
    runs: dict[str, list[float]] = field(default_factory=dict)
    skipped: str = ""
    failed: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.suite, self.case.name, self.variant.name, "on", self.store]))


def names_in(suite: Suite) -> tuple[set[str], set[str]]:
    """The names of its cases, and of their variants."""
    return set(suite.cases), {variant.name for case in suite.cases.values() for variant in case.variants}


def plan(name: str, suite: Suite, only: set[str], store: str | None, huge: bool) -> Iterator[Result]:
    """`only` may name cases, variants, or both: then it means those variants of those cases."""
    cases, variants = (names & only for names in names_in(suite))
    if only and not cases and not variants:
        return
    for case in suite.cases.values():
        if cases and case.name not in cases:
            continue
        named = [variant for variant in case.variants if variant.name in variants]
        for variant in named or (case.variants if case.name in cases or not variants else []):
            for each in variant.stores:
                if store in (None, each):
                    yield Result(name, case, variant, each, skipped=_obstacle(variant, each, huge))


def _obstacle(variant: Variant, store: str, huge: bool) -> str:
    if variant.huge and not huge:
        return "it runs only with --huge"
    if variant.package and not any(metadata.distributions(name=variant.package)):
        return f"{variant.package} is not installed"
    return missing_program(store)


def run(results: Sequence[Result], stores: Stores, runs: int, quick: bool) -> None:
    """Take turns, so that a slow minute on the machine falls on all contenders."""
    for turn in range(1, runs + 1):
        for result in results:
            if result.skipped or result.failed:
                continue
            print(f"[{turn}/{runs}] {result}", file=sys.stderr)
            try:
                for heading, value in _run_trial(result, stores, quick).items():
                    result.runs.setdefault(heading, []).append(value)
            except TrialFailed as failure:
                print(failure, file=sys.stderr)
                result.failed = str(failure).splitlines()[-1]
                result.runs.clear()


def _run_trial(result: Result, stores: Stores, quick: bool) -> Figures:
    order = {
        "suite": result.suite,
        "case": result.case.name,
        "variant": result.variant.name,
        "store": result.store,
        "quick": quick,
    }
    with tempfile.TemporaryDirectory(prefix="bench-") as name, stores.fresh(result.store, Path(name)) as url:
        folder = Path(name)
        with (folder / "stamps").open("wb") as file:
            file.truncate(STAMP_BYTES)
        # The caller's own settings would spoil "on default settings".
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SIDEWORK_")}
        # Installed peers come compiled. The checkout must not be compiled anew for every import.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment |= {"BENCH_URL": url, "BENCH_STAMPS": file.name, "PYTHONPATH": str(CHECKOUT)}
        command = [sys.executable, "-c", "from benchmarks.harness.trial import main; main()", json.dumps(order)]
        status = _run_to_end(command, folder, environment)
        if status != 0:
            last_lines = (folder / "log").read_text(errors="replace").strip().splitlines()[-40:]
            raise TrialFailed("\n".join([f"exit status {status}", *last_lines]))
        return json.loads((folder / "figures.json").read_text())


def _run_to_end(command: list[str], folder: Path, environment: dict[str, str]) -> int:
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return process.wait(LONGEST_TRIAL)
    except subprocess.TimeoutExpired:
        raise TrialFailed(f"still running after {LONGEST_TRIAL} s") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # No worker outlives its trial, even on Ctrl-C.
        process.wait()

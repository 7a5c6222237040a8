"""`ammeter compare`."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from ammeter.cli.shared import SCRIPT_SETTINGS, Command, Module, check_writable, say, script_of, write_output
from ammeter.hardware.gpus import DEFAULT_GPU
from ammeter.launch.job import Job, Limits

CONTEXT_SETTINGS = SCRIPT_SETTINGS
_INCOMPARABLE = 3


def command(
    against: Annotated[
        str, typer.Option(metavar="fp32|NAME", help="The reference: float32, or another GPU.")
    ],
    command: Command = None,
    module: Module = False,
    gpu: Annotated[str, typer.Option(metavar="NAME", help="The GPU to imitate.")] = DEFAULT_GPU,
    exact: Annotated[
        bool, typer.Option("--exact", help="Sum products bit for bit as tensor cores do.")
    ] = False,
    steps: Annotated[int, typer.Option(metavar="N", help="Compare this many optimizer steps.")] = 40,
    seconds: Annotated[
        float, typer.Option(metavar="S", help="Compare only the steps that fit this time.")
    ] = 30,
    batch_cap: Annotated[int | None, typer.Option(metavar="N", help="Cap each loader's batch size.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write JSON.")] = None,
    html_file: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a page.")] = None,
) -> None:
    """Find where precision changes a script's result, and what to keep in float32."""
    script, args = script_of(command)
    limits = Limits(batch_cap=batch_cap, epochs=None, steps=steps, seconds=seconds)
    job = Job(script, args, module, gpu=gpu, exact=exact, limits=limits)
    job.validate()
    check_writable(json_file)
    check_writable(html_file)

    from ammeter.compare.script import compare_script
    from ammeter.report.compare_html import comparison_html
    from ammeter.report.compare_text import print_comparison
    from ammeter.report.terminal import console

    numbers = count(1)
    comparison = compare_script(job, against, lambda what: say(f"run {next(numbers)}: {what}"))
    print_comparison(comparison, console())
    if json_file:
        write_output(json_file, json.dumps(comparison.as_json(), indent=2) + "\n")
    if html_file:
        write_output(html_file, comparison_html(comparison, os.path.basename(script)))
    raise typer.Exit(_INCOMPARABLE if comparison.verdict == "incomparable" else 0)

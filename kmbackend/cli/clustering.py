"""`kmb sweep` and `kmb fit`: the pipeline on files, shown in the terminal."""

from functools import partial

from kmbackend.cli.display import show_findings
from kmbackend.cli.opening import read_input
from kmbackend.cli.terminal import note, print_json, progress
from kmbackend.pipeline.clustering import Request, run_pipeline
from kmbackend.pipeline.observer import Observer


def cluster(request: Request) -> None:
    read = partial(read_input, request.files, request.reading, request.running)
    outcome = run_pipeline(request, read, Observer(note, progress))
    findings = outcome.findings
    output = request.output
    if output.json:
        print_json(findings.summary())
    else:
        show_findings(findings)
    for line in outcome.notes:
        note(f"Note: {line}", fg="yellow")
    if output.out:
        note(f"Wrote {', '.join(path.name for path in request.targets)} to {output.out}")
    seconds = ", ".join(f"{step} {took:.2f}" for step, took in outcome.seconds.items())
    note(f"Seconds on {findings.run.device}: {seconds}")

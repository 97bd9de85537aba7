"""Train one model of a run. The icl stage first makes whatever is missing, and ends with the bundle."""

import argparse

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.runtime.processes import processes


def main(arguments: list[str]) -> None:
    if "--help" in arguments[:1]:
        arguments = ["icl", *arguments]  # every stage has the same options
    parser = argparse.ArgumentParser("demogen train", usage="%(prog)s {bootstrap,generator,icl} [OPTIONS]")
    parser.add_argument("stage", choices=["bootstrap", "generator", "icl"])
    stage = parser.parse_args(arguments[:1]).stage
    for run in parse_runs(arguments[1:], f"demogen train {stage}", __doc__):
        with run.owned():
            getattr(run, "bundle" if stage == "icl" else stage)
        if processes().is_main_process:
            print(run.out / ("model" if stage == "icl" else stage))

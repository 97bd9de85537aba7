"""Train one model of a run. The icl stage first makes whatever is missing, and ends with the bundle."""

import argparse

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.runtime.processes import processes
from demogen.recipe.run import Run
from modeling_demogen import InputError
from modeling_demogen.part_files import part_folder


def main(arguments: list[str]) -> None:
    if "--help" in arguments[:1]:
        arguments = ["icl", *arguments]  # every stage has the same options
    parser = argparse.ArgumentParser("demogen train", usage="%(prog)s {bootstrap,generator,icl} [OPTIONS]")
    parser.add_argument("stage", choices=["bootstrap", "generator", "icl"])
    stage = parser.parse_args(arguments[:1]).stage
    for run in parse_runs(arguments[1:], f"demogen train {stage}", __doc__):
        with run.owned():
            folder = _train(run, stage)
        if processes().is_main_process:
            print(run.out / folder)


def _train(run: Run, stage: str) -> str:
    """The folder that then holds it."""
    if stage == "icl":
        _ = run.bundle
        return "model"
    if stage in run.models.stages:
        getattr(run.models, stage)
        return stage
    if stage == "generator":
        raise InputError("no part of this run has a generator; --recipe grid, veto and paper have one")
    run.part(run.settings.solver)
    return part_folder(run.settings.solver)

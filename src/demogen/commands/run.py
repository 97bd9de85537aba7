"""Train and score every stage. Finished stages are skipped, and an interrupted one resumes."""

from demogen.commands.options import parse_runs
from demogen.datasets_scripts.runtime.processes import processes, say
from demogen.evaluation.closing import closing_lines
from demogen.evaluation.results import results_table, seeds_table


def main(arguments: list[str]) -> None:
    runs, results = parse_runs(arguments, "demogen run", __doc__), []
    while runs:  # a finished run lets go of its models
        with runs.pop(0).owned() as run:
            results.append(run.results())
        say(f"The bundle is in {run.out / 'model'}, and the results are in {run.out / 'results.json'}.")
    if processes().is_main_process:
        print(results_table(results[0]) if len(results) == 1 else seeds_table(results))
        print("", *closing_lines(results, run.out), sep="\n")

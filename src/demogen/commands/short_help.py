"""`--help` for the commands in which every setting is a flag. It imports no library, so it is instant."""

_RUN_OPTIONS = """\
  --data DIR         a data set's folder or Hub id; without it, gSCAN is built
  --out DIR          the run's folder (default: runs/PRESET); repeat a command to resume it
  --preset NAME      the budget: tiny, cpu (default), cpu-long, gpu, paper, paper-13m, paper-small
  --recipe NAME      the parts: grid, text, paper or veto (default: grid or text, by the data)
  --pretrained MODEL fine-tune this encoder-decoder or causal model as the solver
  --solver NAME, --proposer NAME [...], --composer NAME [...]
                     exchange one part, for one of ours or a module:Class of yours
  --system NAME      a baseline or an ablation, such as tf, dg-np or no-reader
  --strategy NAME    how supports are found, such as demogen (default), heuristic or covr
  --seeds N [N ...]  one run for each seed, in OUT/seed-N; --seed N sets a single run's
  --limit N          score N random examples of each split; None scores all
  --config RUN       take the settings of a run's folder or settings.json; other flags win
  --init-from MODEL  start from a bundle's weights; new words and actions are added
  --reuse RUN [...]  copy finished stages with the same settings from other runs
  --bootstrap.steps N  updates of the solver; likewise --generator.steps and --icl.steps
"""
_MORE = "Every setting is a flag. `demogen {} --help-all` lists them all."

SHORT_HELP = {
    "run": f"""\
usage: demogen run [OPTIONS]

Train and score every stage, and save the bundle in OUT/model.

{_RUN_OPTIONS}
{_MORE.format("run")}""",
    "train": f"""\
usage: demogen train {{bootstrap,generator,icl}} [OPTIONS]

Train one model of a run. The icl stage first makes whatever is missing, and saves the bundle.

{_RUN_OPTIONS}
{_MORE.format("train")}""",
    "supports": f"""\
usage: demogen supports STRATEGY --data DIR --out DIR [OPTIONS]

Write a support set: a data set's rows, each with its supports.
For queries without answers, or for a few-shot prompt, see `demogen prompt --help`.

  STRATEGY              how supports are found, such as demogen, heuristic or covr
  --data DIR            a data set's folder or Hub id
  --out DIR             the folder to write; repeat a command to resume it
  --model MODEL         a bundle, or a run that has trained the models that the strategy needs
  --splits NAME [...]   the splits to cover (default: all)
  --limit N             cover N random rows of each split (default: all)
  --seed N              seed of the rows and of their supports
  --supports.count N    supports kept for a query
  --supports.samples N  instructions that the generator samples for a query

{_MORE.format("supports")}""",
}

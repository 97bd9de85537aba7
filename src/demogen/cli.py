"""The `demogen` command. A command's module is imported only when it is called, so `--help` is instant."""

import argparse
import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from demogen import __version__
from demogen.commands.short_help import SHORT_HELP

MOST_CORES = 8
COMMANDS = {
    "run": "train and evaluate every stage, and save the bundle",
    "predict": "answer queries with a trained bundle",
    "evaluate": "score a bundle on a data set",
    "teach": "teach a bundle new words from examples",
    "grammar": "print the rules of a bundle's grammar",
    "data": "build, import or check a data set",
    "train": "run one training stage",
    "supports": "write a support set",
    "prompt": "write a bundle's supports as few-shot prompts for another model",
    "augment": "write new, solved pairs for another trainer",
    "analyze": "run one of the paper's analyses",
    "report": "compare runs on one HTML page",
    "llm": "fine-tune and score a language model on states written as text",
    "push": "upload a model, a data set or a support set to the Hub",
}


def main(arguments: Sequence[str] | None = None) -> None:
    is_whole_program = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="demogen",
        description="Generate demonstrations for a grounded instruction, and compose its answer from them.",
        epilog="`demogen COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"demogen {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1]).command
    if "--help-all" in arguments:
        arguments = ["--help" if word == "--help-all" else word for word in arguments]
    elif command in SHORT_HELP and {"-h", "--help"} & set(arguments):
        print(SHORT_HELP[command])
        sys.exit(0)

    # Models this small gain little from a second thread, and run many times slower with one whenever
    # another program wants a core. More processes are the way to more cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("DEMOGEN_CORES", str(MOST_CORES))
    if is_whole_program and command == "data" and "modeling_demogen" not in sys.modules:
        _postpone_registration()
    try:
        _dispatch(command, arguments[1:])
    except KeyboardInterrupt:
        print("demogen: interrupted", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _import_command(command: str) -> ModuleType:
    """Import with the garbage collector off: it would scan the libraries' million objects again and again."""
    is_first = "torch" not in sys.modules
    gc.disable()
    try:
        return importlib.import_module(f"demogen.commands.{command}")
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


def _postpone_registration() -> None:
    """Let the modules of `modeling_demogen` be imported without its `__init__`, which loads torch.

    That runs as soon as one of the package's own names is asked for.
    """
    spec = importlib.util.find_spec("modeling_demogen")
    assert spec is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    def finish(name: str) -> object:
        assert spec.loader is not None
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = finish


def _dispatch(command: str, arguments: list[str]) -> None:
    module = _import_command(command)

    from modeling_demogen.records import DemoGenError

    if "transformers" in sys.modules:
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()  # these models load and save in an instant
    try:
        module.main(arguments)
    except BrokenPipeError:
        raise
    except (DemoGenError, OSError) as error:
        print(f"demogen: error: {error}", file=sys.stderr)
        sys.exit(1)

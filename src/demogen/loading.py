"""Saved models, by the name that a user typed: opening them, and recording their results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.utils import CONFIG_NAME, logging

from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import processes
from demogen.datasets_scripts.runtime.stamps import weights_fingerprint
from demogen.datasets_scripts.storage.hub import local_folder
from demogen.datasets_scripts.worlds import WORLDS
from demogen.train.loop import FINISHED
from modeling_demogen import BootstrapModel, DemoGenModel, DemoGenProcessor, GeneratorModel, InputError
from modeling_demogen.held_text import PROVENANCE_FILE
from modeling_demogen.model_card import CARD, card_text, is_users_card
from modeling_demogen.scrubbing import published_results


def locate_bundle(source: str) -> Path:
    """The folder of a model, given that folder, its run's folder or a Hub id."""
    folder = local_folder(source, "model", ["*.json", "*.safetensors", "parts/*"])
    if (folder / "model" / CONFIG_NAME).is_file():
        folder /= "model"
    if not (folder / CONFIG_NAME).is_file():
        raise InputError(f"{source}: not a model (no config.json); `demogen run` writes one to OUT/model")
    return folder


def load_model(model_class: Any, source: str) -> Any:
    """Load on the CPU with the installed code. The code in the folder is never run."""
    folder, verbosity = locate_bundle(source), logging.get_verbosity()
    logging.set_verbosity_error()  # `transformers` would print a table of the faults that our error names
    try:
        return model_class.from_pretrained(folder)
    except InputError as error:
        raise InputError(str(error).replace(str(folder), source, 1)) from None
    finally:
        logging.set_verbosity(verbosity)


def load_bundle(source: str) -> DemoGenModel:
    return load_model(DemoGenModel, source).to(processes().device)


def attach_results(folder: Path, results: Mapping[str, Any]) -> None:
    """Record what `evaluate` returned in a saved bundle's config, and show it on its card.

    Each file is replaced whole. The config goes first, and every later save or push writes the card from it.
    """
    bundle = DemoGenModel.from_pretrained(folder)
    if results["model"] != weights_fingerprint(bundle):
        raise InputError(f"{folder}: these results were measured on other weights")
    if results.get("rules", []) != [rule.describe() for rule in bundle.rules]:
        raise InputError(f"{folder}: these results were measured with other rules")
    kept = published_results(results)
    world = WORLDS.get(results["data"]["world"])
    if world and world.name != "gscan":  # every card credits gSCAN
        kept["credit"] = world.credit
    bundle.config.results = kept | {"measured_on": bundle.fingerprint()}
    card = card_text(bundle)
    if not (folder / PROVENANCE_FILE).exists():  # it was read off the results that these replace
        bundle.provenance.save(folder)
    with atomic(folder / CONFIG_NAME) as scratch:
        bundle.config.to_json_file(scratch)
    if not is_users_card(folder / CARD):
        with atomic(folder / CARD) as scratch:
            scratch.write_text(card, encoding="utf-8")


def load_solvers(source: str) -> tuple[DemoGenProcessor, GeneratorModel | None, BootstrapModel]:
    """What making supports takes, from a bundle or from a run that has not reached its bundle."""
    run, device = Path(source), processes().device
    if not (run / "bootstrap").is_dir() and not (run / "generator").is_dir():
        bundle = load_bundle(source)
        if bundle.bootstrap is None:
            raise InputError(
                f"{source}: a strategy needs a bundle with a bootstrap; `demogen prompt` takes any"
            )
        return bundle.processor, bundle.generator, bundle.bootstrap
    for stage in ("generator", "bootstrap"):
        if not (run / stage / FINISHED).is_file():
            raise InputError(
                f"{source}: its {stage} is not trained; run `demogen train {stage} --out {source}`"
            )
    return (
        DemoGenProcessor.from_pretrained(run / "bootstrap"),
        GeneratorModel.from_pretrained(run / "generator").to(device),
        BootstrapModel.from_pretrained(run / "bootstrap").to(device),
    )

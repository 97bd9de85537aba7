"""`demogen push`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import tyro
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME

from demogen.datasets_scripts.runtime.stamps import STAMP
from demogen.datasets_scripts.storage import MANIFEST, read_manifest
from demogen.llm_eval.adapter import NOTES, files_to_push, read_notes
from demogen.llm_eval.language_model import ADAPTER_CONFIG
from demogen.loading import load_model, locate_bundle
from modeling_demogen import (
    BootstrapModel,
    DemoGenModel,
    DemoGenProcessor,
    GeneratorModel,
    InContextModel,
    InputError,
)
from modeling_demogen.held_text import Held, Provenance, held_by, held_by_processor
from modeling_demogen.hub import SavedFiles
from modeling_demogen.model_card import CARD, card_text, is_users_card
from modeling_demogen.pushing import upload
from modeling_demogen.saving import Files, files_in

_STAGES = {stage.config_class.model_type: stage for stage in (GeneratorModel, BootstrapModel, InContextModel)}


def push(
    path: Annotated[Path, tyro.conf.arg(metavar="PATH")],
    repo_id: Annotated[str, tyro.conf.arg(metavar="REPO_ID")],
    /,
    private: bool = False,
    share_examples: bool = False,
    license: str | None = None,
    dry_run: bool = False,
) -> None:
    """Upload to the Hub in one commit, and print that commit's address.

    Args:
        path: The folder of a bundle, a run (for its bundle), one stage's model, a data set, a support set,
            or a language model's adapter, merged or not.
        repo_id: USER/NAME on the Hub. It is created if need be.
        private: Create a private repository, and refuse one that is public.
        share_examples: Publish a model even though its files hold rows, or rare words, of your data.
        license: The licence that the card states, by the Hub's name for it, such as mit. The default is none.
        dry_run: List the files and their sizes, and stop where the push would, without any network.
    """
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    # None, unlike False, leaves the choice to an organisation's default.
    options: dict[str, Any] = {"private": private or None, "license": license, "dry_run": dry_run}
    options["share_examples"] = share_examples
    if (path / MANIFEST).is_file():
        print(read_manifest(path).push_to_hub(repo_id, **options))
    elif (path / NOTES).is_file() or (path / ADAPTER_CONFIG).is_file():
        print(upload(repo_id, {"model": files_to_push(path, repo_id)}, _held_by_notes(path), **options))
    elif (path / CONFIG_NAME).is_file() or (path / "model" / CONFIG_NAME).is_file():
        with TemporaryDirectory() as scratch:
            print(
                upload(repo_id, *_saved_afresh(locate_bundle(str(path)), repo_id, Path(scratch)), **options)
            )
    else:
        raise InputError(
            f"{path}: not a finished model or data set; it has no {CONFIG_NAME} and no {MANIFEST}"
        )


def _held_by_notes(folder: Path) -> Held:
    notes = read_notes(folder)
    if notes is None or notes.data["world"] or not notes.answers.symbols:
        return {}
    return {NOTES: f"all {len(notes.answers.symbols):,} of the answers' symbols, which may be rare"}


def _saved_afresh(folder: Path, repo_id: str, scratch: Path) -> tuple[dict[str, Files], Held]:
    """Loading and saving proves the model whole, and leaves behind all else that is in its folder."""
    saved = SavedFiles(folder, {})
    with saved.loading():
        model_class = _STAGES.get(saved.read(CONFIG_NAME).get("model_type"), DemoGenModel)
    model = load_model(model_class, str(folder))
    if model.provenance == Provenance() and (folder / STAMP).is_file() and model_class is not DemoGenModel:
        _provenance_of_run(folder.resolve().parent).give_to(model)
    model.save_pretrained(scratch / "model")
    card = folder / CARD if is_users_card(folder / CARD) else card_text(model, repo_id).encode()
    kinds: dict[str, Files] = {"model": files_in(scratch / "model") | {CARD: card}}
    held = held_by(model)
    if model_class is not DemoGenModel and (folder / PROCESSOR_NAME).is_file():
        processor = DemoGenProcessor.from_pretrained(folder)
        processor.save_pretrained(scratch / "processor")
        kinds["processor"] = files_in(scratch / "processor")
        held |= held_by_processor(processor, model.provenance)
    return kinds, held


def _provenance_of_run(run: Path) -> Provenance:
    """For a stage that an earlier release saved, which noted none."""
    if not (run / "model" / CONFIG_NAME).is_file():
        return Provenance()
    return replace(load_model(DemoGenModel, str(run)).provenance, rules=[])


def main(arguments: list[str]) -> None:
    tyro.cli(push, args=arguments, prog="demogen push", config=(tyro.conf.FlagCreatePairsOff,))

"""`demogen push`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import tyro
from transformers.utils import CONFIG_NAME, PROCESSOR_NAME

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import MANIFEST, read_manifest
from demogen.llm_eval.adapter import NOTES, files_to_push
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
) -> None:
    """Upload to the Hub in one commit, and print that commit's address.

    Args:
        path: The folder of a bundle, a run (for its bundle), one stage's model, a data set, a support set,
            or a language model's adapter, merged or not.
        repo_id: USER/NAME on the Hub. It is created if need be.
        private: Create a private repository, and refuse one that is public.
    """
    if not path.is_dir():
        raise InputError(f"{path}: no such folder")
    # None, unlike False, leaves the choice to an organisation's default.
    visibility = private or None
    if (path / MANIFEST).is_file():
        data = read_manifest(path)
        say(f"pushing the data set in {path} to {repo_id}")
        print(data.push_to_hub(repo_id, private=visibility))
    elif (path / NOTES).is_file() or (path / ADAPTER_CONFIG).is_file():
        tuned = files_to_push(path, repo_id)
        say(f"pushing the fine-tuned model in {path} to {repo_id}")
        print(upload(repo_id, {"model": tuned}, private=visibility))
    elif (path / CONFIG_NAME).is_file() or (path / "model" / CONFIG_NAME).is_file():
        folder = locate_bundle(str(path))
        with TemporaryDirectory() as scratch:
            files = _model_files(folder, repo_id, Path(scratch))
            say(f"pushing the model in {folder} to {repo_id}")
            print(upload(repo_id, files, private=visibility))
    else:
        raise InputError(
            f"{path}: not a finished model or data set; it has no {CONFIG_NAME} and no {MANIFEST}"
        )


def _model_files(folder: Path, repo_id: str, scratch: Path) -> dict[str, Files]:
    """Load and save afresh. That proves the model whole, and leaves behind all else that is in its folder."""
    saved = SavedFiles(folder, {})
    with saved.loading():
        model_class = _STAGES.get(saved.read(CONFIG_NAME).get("model_type"), DemoGenModel)
    model = load_model(model_class, str(folder))
    model.save_pretrained(scratch / "model")
    if is_users_card(folder / CARD):
        shutil.copyfile(folder / CARD, scratch / "model" / CARD)
    else:
        (scratch / "model" / CARD).write_text(card_text(model, repo_id), encoding="utf-8")
    index = [path for pattern in ("*.json", "*.safetensors") for path in folder.glob(f"retrieval/{pattern}")]
    kinds: dict[str, Files] = {
        "model": {f"retrieval/{path.name}": path for path in index} | files_in(scratch / "model")
    }
    if model_class is not DemoGenModel and (folder / PROCESSOR_NAME).is_file():
        DemoGenProcessor.from_pretrained(folder).save_pretrained(scratch / "processor")
        kinds["processor"] = files_in(scratch / "processor")
    return kinds


def main(arguments: list[str]) -> None:
    tyro.cli(push, args=arguments, prog="demogen push", config=(tyro.conf.FlagCreatePairsOff,))

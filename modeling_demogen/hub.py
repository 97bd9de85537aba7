"""Reading a saved model's files, from a folder or the Hub, and refusing unfit ones."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)

from .records import DemoGenError, InputError, located

CONFIG_NAME = "config.json"
CARD = "README.md"
# Lists what each kind of save or push wrote. Only so can a stale file of ours be told from a user's.
LEDGER = "demogen_files.json"
KINDS = {
    "demogen": "bundle",
    "demogen-generator": "generator",
    "demogen-bootstrap": "bootstrap",
    "demogen-icl": "in-context model",
}
_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "token")
# Settings by which `transformers` or `sentence-transformers` read other files than those that were checked.
_REDIRECTS = {
    "_configuration_file",
    "adapter_kwargs",
    "configuration_files",
    "fast_tokenizer_files",
    "gguf_file",
    "tokenizer_name_or_path",
    "transformers_weights",
}
_KERNELS = {"attn_implementation", "experts_implementation"}  # a value with a slash is code on the Hub
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    if error.__cause__ is not None:
        yield from _causes(error.__cause__)


def hub_answer(error: BaseException) -> HfHubHTTPError | None:
    """The libraries wrap the Hub's answer in errors of their own, which guess at the cause."""
    return next((cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError)), None)


def hub_reason(error: BaseException, kind: str = "repository") -> str:
    """Why a request for a model or a data set failed, on one line, and in the Hub's words if it gave any."""
    if (answer := hub_answer(error)) is None:
        return first_line(error)
    if isinstance(answer, GatedRepoError):  # which is also a RepositoryNotFoundError
        return f"it is gated; ask for access on its Hub page, and then {_LOG_IN}"
    if isinstance(answer, RepositoryNotFoundError):
        return f"it has no such {kind}; if that is private, {_LOG_IN}"
    status, said = answer.response.status_code, "; ".join((answer.server_message or "").splitlines())
    return f"{said or first_line(answer)} (HTTP {status})" + f"; {_LOG_IN}" * (status == 401)


def _refuse_redirects(settings: Any, name: str) -> None:
    if not isinstance(settings, dict):
        return
    for key, value in settings.items():
        if (key in _REDIRECTS and value is not None) or (key.lstrip("_") in _KERNELS and "/" in str(value)):
            raise InputError(f"{name} sets {key}, which names other files, and those are never loaded")
        if key.endswith(("_config", "_args", "_kwargs")):  # the keys of other tables may be a user's words
            _refuse_redirects(value, name)


def parse_ledger(path: Path) -> dict[str, list[str]]:
    try:
        return {kind: list(map(str, names)) for kind, names in json.loads(path.read_bytes()).items()}
    except (AttributeError, FileNotFoundError, TypeError, ValueError):
        return {}  # an edited ledger cannot say what is ours, so nothing is deleted on its word


class SavedFiles:
    """The files of `source`. `options` are the keyword arguments that `from_pretrained` was given.

    Attributes:
        revision: Of a Hub repository. The first file that is fetched pins it to a commit.
    """

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        self.source, self.revision = str(source), options.get("_commit_hash") or options.get("revision")
        self._subfolder = options.get("subfolder") or ""
        self._variant = f".{options['variant']}" if options.get("variant") else ""
        self._hub = {name: options[name] for name in _HUB_ARGUMENTS if options.get(name) is not None}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn a failure inside into one message that names the source. A lack of memory passes as it is."""
        with located(self.source):
            try:
                yield
            except (DemoGenError, ImportError, MemoryError):
                raise
            except (OSError, HFValidationError) as error:
                raise InputError(f"cannot be read: {hub_reason(error, 'model')}") from error
            except (RuntimeError, AssertionError) as error:
                if type(error).__module__.startswith("torch"):  # OutOfMemoryError or AcceleratorError
                    raise
                # PyTorch raises these alike for a missing device, a full RAM and a weight of another shape.
                raise InputError(f"cannot be loaded: {first_line(error)}") from error
            except Exception as error:  # damage shows as anything, and `tokenizers` raises a bare Exception
                raise InputError(f"damaged: {first_line(error)}") from error

    def find(self, name: str) -> Path | None:
        """None only if the file does not exist. A Hub that cannot say so is an error."""
        path = Path(self.source)
        if path.is_dir():
            path = path / self._subfolder / name
            return path if path.is_file() else None
        if path.exists() or path.is_absolute() or self.source.startswith("."):
            raise InputError("no such folder")
        inner = PurePosixPath(self._subfolder, name)
        try:  # the `cached_file` of `transformers` takes a busy Hub's answer for a missing file
            path = Path(hf_hub_download(self.source, str(inner), revision=self.revision, **self._hub))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            if self._is_known_absent(name, error):
                return None
            raise
        self.revision = path.parents[len(inner.parts) - 1].name  # snapshots/COMMIT/inner
        return path

    def _is_known_absent(self, name: str, error: LocalEntryNotFoundError) -> bool:
        """Whether the cache shows that, where the Hub did not say."""
        noted, ledger = (
            try_to_load_from_cache(
                self.source,
                str(PurePosixPath(self._subfolder, each)),
                self._hub.get("cache_dir"),
                self.revision,
            )
            for each in (name, LEDGER)
        )
        if noted is not None or hub_answer(error) is not None:
            return noted is not None
        if isinstance(ledger, str):
            return not any(name in names for names in parse_ledger(Path(ledger)).values())
        return name != CONFIG_NAME and (self._hub.get("local_files_only") or constants.HF_HUB_OFFLINE)

    def require(self, name: str) -> Path:
        if (path := self.find(name)) is not None:
            return path
        if (inner := Path(self.source, "model")).joinpath(name).is_file():
            raise InputError(f"{name} is missing; a run keeps its bundle in {inner}")
        raise InputError(f"{name} is missing")

    def read(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(name).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"damaged: {name} is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"damaged: {name} is not a JSON object")
        return content

    def check_model(self, model_type: str | None = None) -> list[Path]:
        """The files of weights. Refuses another kind of model, and any layout that would load other files."""
        found = self.read(CONFIG_NAME).get("model_type")
        if model_type is not None and found != model_type:
            actual = f"a DemoGen {KINDS[str(found)]}" if str(found) in KINDS else f"a model of type {found!r}"
            raise InputError(f"not a DemoGen {KINDS.get(model_type, model_type)}, but {actual}")
        self.check_redirects()
        weights, index = f"model{self._variant}.safetensors", f"model.safetensors.index{self._variant}.json"
        if path := self.find(weights):
            return [path]
        if not self.find(index):
            raise InputError(f"{weights} is missing, and weights in a pickle are never loaded")
        shards = sorted(set(self.read(index)["weight_map"].values()))
        for shard in shards:
            if not shard.endswith(".safetensors"):
                raise InputError(f"{shard} is not a safetensors file, and a pickle is never loaded")
            if Path(shard).name != shard:
                raise InputError(f"{index} names {shard}, but only files beside it are loaded")
        return [self.require(shard) for shard in shards]

    def check_redirects(self) -> None:
        """The part of `check_model` that needs no weights, and so can come before their download."""
        for name in (CONFIG_NAME, "tokenizer_config.json"):
            if self.find(name):
                _refuse_redirects(self.read(name), name)
        # With one of these in a folder, `transformers` passes over the model's own weights.
        others = [self.find("adapter_config.json")]
        others += Path(self.source, self._subfolder).glob("shard-*-model-*.safetensors")
        if other := next(filter(None, others), None):
            raise InputError(f"{other.name} stands for other weights, and those are never loaded")


def check_sentence_model(folder: Path) -> None:
    """As `check_model`, for a folder of `sentence-transformers`, whose modules each load their own files."""
    listed = folder / "modules.json"
    for module in json.loads(listed.read_bytes()) if listed.is_file() else ():
        if Path(module["path"]).is_absolute() or ".." in Path(module["path"]).parts:
            raise InputError(f"{listed.name} names {module['path']}, which is outside its folder")
    for path in sorted(folder.rglob("*")):
        # A dense layer would fall back on a pickle, whatever `use_safetensors` says.
        if path.name == "pytorch_model.bin" and not path.with_name("model.safetensors").is_file():
            raise InputError(f"{path} is a pickle, and only safetensors weights are read")
        if path.name == "adapter_config.json":
            raise InputError(f"{path} stands for other weights, and those are never loaded")
        if fnmatch(path.name, "*config*.json"):
            _refuse_redirects(json.loads(path.read_bytes()), path.name)
        if index := re.fullmatch(r"model\.safetensors\.index\.?(.*)\.json", path.name):
            SavedFiles(path.parent, {"variant": index[1]}).check_model()

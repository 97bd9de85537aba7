"""A saved model's files, in a folder or on the Hub: finding them, refusing unfit ones, saving and pushing.

A save replaces a folder's model whole or not at all. A push is one commit, for the same reason.
"""

import hashlib
import json
import re
import shutil
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id
from safetensors import safe_open

from .records import DemoGenError, InputError, located, writing

CONFIG_NAME = "config.json"
KINDS = {
    "demogen": "bundle",
    "demogen-generator": "generator",
    "demogen-bootstrap": "bootstrap",
    "demogen-icl": "in-context model",
}
_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")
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


def _hub_answer(error: BaseException) -> HfHubHTTPError | None:
    """The libraries wrap the Hub's answer in errors of their own, which guess at the cause."""
    return next((cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError)), None)


def hub_reason(error: BaseException, kind: str = "repository") -> str:
    """Why a request for a model or a data set failed, on one line, and in the Hub's words if it gave any."""
    if (answer := _hub_answer(error)) is None:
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


class SavedFiles:
    """The files of `source`. `options` are the keyword arguments that `from_pretrained` was given."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        self.source = str(source)
        self._subfolder = options.get("subfolder") or ""
        self._variant = f".{options['variant']}" if options.get("variant") else ""
        self._hub = {name: options[name] for name in _HUB_ARGUMENTS if options.get(name) is not None}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn any failure inside into one message that names the source."""
        with located(self.source):
            try:
                yield
            except InputError:
                raise
            except OSError as error:
                raise InputError(f"cannot be read: {hub_reason(error, 'model')}") from error
            except Exception as error:  # damage shows as anything, and `tokenizers` raises a bare Exception
                raise InputError(f"damaged: {first_line(error)}") from error

    def find(self, name: str) -> Path | None:
        path = Path(self.source)
        if path.is_dir():
            path = path / self._subfolder / name
            return path if path.is_file() else None
        if path.exists() or path.is_absolute() or self.source.startswith("."):
            raise InputError("no such folder")
        found = self._fetch(name, _raise_exceptions_for_missing_entries=False)
        return None if found is None else Path(found)

    def _fetch(self, name: str, **options: Any) -> str | None:
        from transformers.utils import cached_file  # slow to import, and data commands need none of it

        return cached_file(self.source, name, subfolder=self._subfolder, **self._hub, **options)

    def require(self, name: str) -> Path:
        if (path := self.find(name)) is not None:
            return path
        if not Path(self.source).is_dir():
            try:  # `find` takes a refusal for a missing file
                self._fetch(name)
            except OSError as error:
                if (answer := _hub_answer(error)) is not None and answer.response.status_code != 404:
                    raise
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


_CHECKSUM = "demogen_sha256_v1"  # in a safetensors file's metadata


def _header(stream: BinaryIO) -> dict[str, Any]:
    """A safetensors file is a length, a JSON header of that length, and the tensors' bytes."""
    header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    return header | {"__metadata__": header.get("__metadata__") or {}}


def _checksum(header: dict[str, Any], stream: BinaryIO) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def add_checksum(path: Path) -> None:
    """Put a checksum in a new safetensors file, so that it goes wherever the file does.

    The library's own writer would order the metadata at random, and equal weights must give equal files.
    """
    scratch = path.with_name(f"{path.name}.partial")
    try:
        with path.open("rb") as source, scratch.open("wb") as target:
            header, start = _header(source), source.tell()
            header["__metadata__"][_CHECKSUM] = _checksum(header, source)
            text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
            text += b" " * (-len(text) % 8)  # which keeps the tensors aligned
            target.write(len(text).to_bytes(8, "little") + text)
            source.seek(start)
            shutil.copyfileobj(source, target)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def verify_checksum(path: Path) -> None:
    """Refuse a safetensors file that has changed since `add_checksum`. One without a checksum passes."""
    with safe_open(path, "np"), path.open("rb") as stream:  # the library refuses a broken header
        header = _header(stream)
        saved = header["__metadata__"].pop(_CHECKSUM, None)
        if saved is not None and saved != _checksum(header, stream):
            raise InputError(f"damaged: {path.name} does not match the checksum that it was saved with")


# Lists what each kind of save or push wrote. Only so can a stale file of ours be told from a user's.
LEDGER = "demogen_files.json"
CARD = "README.md"
# Old weights would be loaded in place of new shards, however they got there.
_WEIGHTS = "model*.safetensors*"
_SCRATCH = ".saving"
# Release 0.1 kept no ledger. Its saves wrote these, and all the modules that they import.
_PROCESSOR_CODE = "processing_demogen.py"
_FIRST_CODE = ("modeling_bundle.py", "modeling_parts.py", _PROCESSOR_CODE)
_FIRST_FILES = ("usage.json", "retrieval/retriever.json", "retrieval/retriever.safetensors")
# A model that is saved alone may need the processor that is already in its folder.
_PROCESSOR_FILES = r"processor_config\.json|(action_tokenizer/)?tokenizer(_config)?\.json"

Files = Mapping[str, Path | bytes]


def code_in(folder: Path, first: Collection[str]) -> set[str]:
    """The modules `first`, and all that they import, as far as they are in `folder`."""
    found, waiting = set[str](), list(first)
    while waiting:
        if (name := waiting.pop()) not in found and (folder / name).is_file():
            found.add(name)
            text = (folder / name).read_text(encoding="utf-8", errors="replace")
            waiting += [f"{module}.py" for module in re.findall(r"(?m)^ *from \.(\w+) import", text)]
    return found


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to save a model in, and then put that in place of the model in `folder`.

    What only the old model had goes, and the user's own files stay. After a failure `folder` is as it was.
    """
    is_new, scratch = not folder.exists(), folder / _SCRATCH
    new, old = scratch / "new", scratch / "old"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with writing(folder):
            new.mkdir(parents=True)
            yield new
            for path in new.glob("*.safetensors"):
                add_checksum(path)
            # A processor here shares modules with the model, so its code must be of the same release.
            if (folder / _PROCESSOR_CODE).is_file() and not (new / _PROCESSOR_CODE).is_file():
                package = Path(__file__).parent
                source = package if (package / _PROCESSOR_CODE).is_file() else folder
                for name in code_in(source, [_PROCESSOR_CODE]) - files_in(new).keys():
                    shutil.copyfile(source / name, new / name)
            names = sorted(files_in(new))
            (new / LEDGER).write_text(json.dumps({"model": names}, indent=2) + "\n", encoding="utf-8")
            _swap(folder, new, old, [*names, LEDGER])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # if it is empty


def _swap(folder: Path, new: Path, old: Path, names: list[str]) -> None:
    """config.json leaves first and comes back last, so that not even a kill leaves a mixture that loads."""
    ours, moves = _saved_before(folder, names), []
    for name in sorted(ours.union(names), key=lambda name: (name != CONFIG_NAME, name)):
        path, place = folder / name, old / name
        if path.is_dir() and name in names:
            raise InputError(f"{path} is a folder, where the model needs a file; move it away")
        if not path.is_file():
            continue
        if name.endswith(".py") and name not in ours and path.read_bytes() != (new / name).read_bytes():
            place = path
            while place.exists():
                place = place.with_name(f"{place.name}.bak")
            warnings.warn(f"the model needs the name {name}, so yours is now {place}", stacklevel=2)
        moves.append((path, place))
    moves += [(new / name, folder / name) for name in sorted(names, key=lambda name: name == CONFIG_NAME)]
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.replace(source)
        raise
    for emptied in {(folder / name).parent for name in ours} - {folder}:
        with suppress(OSError):
            emptied.rmdir()


def _saved_before(folder: Path, names: list[str]) -> set[str]:
    """The files in `folder` that belong to the model which `names` will replace."""
    listed = _parse_ledger(folder / LEDGER).get("model", [])
    if (folder / CONFIG_NAME).is_file():
        listed += [*_FIRST_FILES, "generation_config.json"]
    ours = code_in(folder, _FIRST_CODE) | {
        name
        for name in listed
        if name != CARD
        and not fnmatch(name, _WEIGHTS)
        and not re.fullmatch(_PROCESSOR_FILES, name)
        and name == Path(name).as_posix()
        and not Path(name).is_absolute()
        and ".." not in Path(name).parts
        and (folder / name).parent.resolve().is_relative_to(folder.resolve())
    }

    def variant(name: str) -> str:
        return re.sub(r"-\d{5}-of-\d{5}|\.(safetensors|index|json)", "", name)

    variants = {variant(name) for name in names if fnmatch(name, _WEIGHTS)}
    return ours | {path.name for path in folder.glob(_WEIGHTS) if variant(path.name) in variants}


def _parse_ledger(path: Path) -> dict[str, list[str]]:
    try:
        return {kind: list(map(str, names)) for kind, names in json.loads(path.read_bytes()).items()}
    except (AttributeError, FileNotFoundError, TypeError, ValueError):
        return {}  # an edited ledger cannot say what is ours, so nothing is deleted on its word


def files_in(folder: Path) -> dict[str, Path | bytes]:
    """All but the ledger, since each place keeps its own."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / LEDGER)
    return {path.relative_to(folder).as_posix(): path for path in paths}


def upload(
    repo_id: str,
    kinds: Mapping[str, Files],
    *,
    private: bool | None = None,
    token: bool | str | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    commit_message: str | None = None,
    commit_description: str | None = None,
) -> str:
    """Publish files, delete those that an earlier push of the same kind left, and return the commit's URL.

    Args:
        kinds: For "dataset", or for "model" and "processor", the files by their paths in the repository.
    """
    api, repo_type = HfApi(token=token), "dataset" if "dataset" in kinds else "model"
    with _explained(repo_id):
        validate_repo_id(repo_id)
        repo_id = api.create_repo(repo_id, repo_type=repo_type, private=private, exist_ok=True).repo_id
        # The Hub ignores `private` for a repository that exists.
        if private and not api.repo_info(repo_id, repo_type=repo_type).private:
            raise InputError(f"{repo_id} exists and is public; make it private on the Hub, or use another id")
        if revision is not None and not create_pr and not revision.startswith("refs/pr/"):
            api.create_branch(repo_id, branch=revision, repo_type=repo_type, exist_ok=True)

        present = set(api.list_repo_files(repo_id, repo_type=repo_type, revision=revision))
        before = _read_ledger(api, repo_id, repo_type, revision) if LEDGER in present else {}
        after = before | {kind: sorted(files) for kind, files in kinds.items()}
        ours = {name for names in before.values() for name in names}
        if "model" in kinds:
            ours |= {name for name in present if fnmatch(name, _WEIGHTS) and "/" not in name}
        stale = (ours & present).difference(*after.values())
        added = {name: content for files in kinds.values() for name, content in files.items()}
        added[LEDGER] = json.dumps(after, indent=2, sort_keys=True).encode()
        return api.create_commit(
            repo_id,
            [
                *(CommitOperationDelete(name, is_folder=False) for name in sorted(stale)),
                *(CommitOperationAdd(name, content) for name, content in added.items()),
            ],
            repo_type=repo_type,
            revision=revision,
            create_pr=create_pr,
            commit_message=commit_message or f"Upload DemoGen {' and '.join(kinds)}",
            commit_description=commit_description,
        )


def _read_ledger(api: HfApi, repo_id: str, repo_type: str, revision: str | None) -> dict[str, list[str]]:
    with TemporaryDirectory() as cache:
        path = api.hf_hub_download(repo_id, LEDGER, repo_type=repo_type, revision=revision, cache_dir=cache)
        return _parse_ledger(Path(path))


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except DemoGenError:
        raise
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a Hub id, which looks like USER/NAME") from None
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        answer = _hub_answer(error)
        if answer is not None and answer.response.status_code == 401:
            raise DemoGenError(
                f"{repo_id}: the Hub rejected the token, or none was given; "
                "run `hf auth login`, or set HF_TOKEN, with a token that may write there"
            ) from error
        if answer is not None and answer.response.status_code in (400, 402, 403, 413, 422):
            # The client checks a card before the commit, and says so only in its own error.
            card = "README.md: " if "README.md" in first_line(error) else ""
            raise DemoGenError(
                f"{repo_id}: the Hub refused the push: {card}{hub_reason(error)}. Nothing was published"
            ) from error
        raise DemoGenError(
            f"{repo_id}: the push did not finish ({hub_reason(error)}). "
            "The Hub takes a push whole or not at all, so it is safe to repeat"
        ) from error

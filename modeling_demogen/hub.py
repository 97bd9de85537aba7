"""A saved model's files, in a folder or on the Hub: finding them, refusing unfit ones, and pushing.

A push is one commit, so that a repository shows all of it or none of it.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from .records import DemoGenError, InputError, located

KINDS = {
    "demogen": "bundle",
    "demogen-generator": "generator",
    "demogen-bootstrap": "bootstrap",
    "demogen-icl": "in-context model",
}
_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


class SavedFiles:
    """The files of `source`. `options` are the keyword arguments that `from_pretrained` was given."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        self.source = str(source)
        self._subfolder = options.get("subfolder") or ""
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
                raise InputError(f"cannot be read: {first_line(error)}") from error
            except Exception as error:  # damage shows as anything, and `tokenizers` raises a bare Exception
                raise InputError(f"damaged: {first_line(error)}") from error

    def find(self, name: str) -> Path | None:
        path = Path(self.source)
        if path.is_dir():
            path = path / self._subfolder / name
            return path if path.is_file() else None
        if path.exists() or path.is_absolute() or self.source.startswith("."):
            raise InputError("no such folder")
        found = cached_file(
            self.source,
            name,
            subfolder=self._subfolder,
            _raise_exceptions_for_missing_entries=False,
            **self._hub,
        )
        return None if found is None else Path(found)

    def require(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise InputError(f"{name} is missing")
        return path

    def read(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(name).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"damaged: {name} is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"damaged: {name} is not a JSON object")
        return content

    def check_model(self, model_type: str) -> None:
        """Refuse another kind of model, and every layout from which `transformers` would read a pickle."""
        config = self.read(CONFIG_NAME)
        if (found := config.get("model_type")) != model_type:
            actual = f"a DemoGen {KINDS[str(found)]}" if str(found) in KINDS else f"a model of type {found!r}"
            raise InputError(f"not a DemoGen {KINDS.get(model_type, model_type)}, but {actual}")
        if "transformers_weights" in config or self.find("adapter_config.json"):
            raise InputError(f"it names other weights than {SAFE_WEIGHTS_NAME}, and those are never loaded")
        if self.find(SAFE_WEIGHTS_NAME):
            return
        if not self.find(SAFE_WEIGHTS_INDEX_NAME):
            raise InputError(f"{SAFE_WEIGHTS_NAME} is missing, and weights in a pickle are never loaded")
        for shard in self.read(SAFE_WEIGHTS_INDEX_NAME)["weight_map"].values():
            if not shard.endswith(".safetensors"):
                raise InputError(f"{shard} is not a safetensors file, and a pickle is never loaded")


# Lists what each kind of push put in the repository. Only so can a stale file of ours be told from a user's.
LEDGER = "demogen_files.json"
# Old weights would be loaded in place of new shards, however they got there.
_WEIGHTS = "model*.safetensors*"

Files = Mapping[str, Path | bytes]


def files_in(folder: Path) -> dict[str, Path | bytes]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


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
        try:
            return {
                kind: list(map(str, names)) for kind, names in json.loads(Path(path).read_bytes()).items()
            }
        except (AttributeError, TypeError, ValueError):
            return {}  # an edited ledger cannot say what is ours, so nothing is deleted on its word


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except DemoGenError:
        raise
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a Hub id, which looks like USER/NAME") from None
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        cause: BaseException = error
        while not isinstance(cause, HfHubHTTPError) and isinstance(error, RuntimeError) and cause.__cause__:
            cause = cause.__cause__  # a failed upload of one file comes wrapped
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in (401, 403):
            raise DemoGenError(
                f"{repo_id}: the Hub rejected the token, or none was given; "
                "run `hf auth login`, or set HF_TOKEN, with a token that may write there"
            ) from error
        reason = getattr(cause, "server_message", None) or first_line(cause)
        raise DemoGenError(
            f"{repo_id}: the push did not finish ({reason}). "
            "The Hub takes a push whole or not at all, so it is safe to repeat"
        ) from error

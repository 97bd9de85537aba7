"""Pushing files to the Hub in one commit, so that a push is whole or nothing."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from .hub import first_line, hub_answer, hub_reason
from .records import DemoGenError, InputError
from .saving import LEDGER, WEIGHTS, Files, parse_ledger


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
            ours |= {name for name in present if fnmatch(name, WEIGHTS) and "/" not in name}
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
        return parse_ledger(Path(path))


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except DemoGenError:
        raise
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a Hub id, which looks like USER/NAME") from None
    except Exception as error:  # the client's errors, and its HTTP library's, share no narrower base
        answer = hub_answer(error)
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

"""Every push: one commit, so that it is whole or nothing, and with nothing private unless that is asked."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from .hub import CARD, LEDGER, first_line, hub_answer, hub_reason, parse_ledger
from .records import DemoGenError, InputError
from .saving import WEIGHTS, Files
from .scrubbing import without_paths


def upload(
    repo_id: str,
    kinds: Mapping[str, Files],
    held: Mapping[str, str] | None = None,
    *,
    share_examples: bool = False,
    license: str | None = None,
    dry_run: bool = False,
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
        held: The files that hold a user's training text, and what each holds. They go to a public
            repository only with `share_examples`.
        license: The Hub's name for the licence that the card is to state.
        dry_run: Print the files and their sizes, and ask the Hub nothing. The repository counts as public
            unless `private` is given.
    """
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a Hub id, which looks like USER/NAME") from None
    added = without_paths({name: files[name] for files in kinds.values() for name in files}, held or ())
    if license is not None:
        added[CARD] = _licensed(added.get(CARD), license)
    api, repo_type = HfApi(token=token), "dataset" if "dataset" in kinds else "model"
    if dry_run:
        for name, content in sorted((added | {LEDGER: _ledger({}, kinds)}).items()):
            print(f"{len(content) if isinstance(content, bytes) else content.stat().st_size:>14,}  {name}")
    if held and not (share_examples or private) and (dry_run or not _is_private(api, repo_id)):
        listed = "".join(f"\n  {name}: {what}" for name, what in held.items())
        raise InputError(
            f"{repo_id} would be public, and these files hold text from your data:{listed}\n"
            "Nothing was pushed. Add --private, or --share-examples to publish them "
            "(in Python, private=True or share_examples=True)"
        )
    if dry_run:
        return f"{repo_id}: nothing was pushed, as this is a dry run"

    with _explained(repo_id):
        repo_id = api.create_repo(repo_id, repo_type=repo_type, private=private, exist_ok=True).repo_id
        where: dict[str, Any] = {"repo_id": repo_id, "repo_type": repo_type}
        # The Hub ignores `private` for a repository that exists.
        if private and not api.repo_info(**where).private:
            raise InputError(f"{repo_id} exists and is public; make it private on the Hub, or use another id")
        if revision is not None and not create_pr and not revision.startswith("refs/pr/"):
            api.create_branch(**where, branch=revision, exist_ok=True)

        where["revision"] = revision
        present, before = set(api.list_repo_files(**where)), {}
        if LEDGER in present:
            with TemporaryDirectory() as cache:
                before = parse_ledger(Path(api.hf_hub_download(**where, filename=LEDGER, cache_dir=cache)))
        ours = {name for kind in kinds for name in before.get(kind, ())}
        if "model" in kinds:
            ours |= {name for name in present if fnmatch(name, WEIGHTS) and "/" not in name}
        stale = (ours & present).difference(added, *(before[kind] for kind in before.keys() - kinds.keys()))
        added[LEDGER] = _ledger(before, kinds)
        # `upload_folder` makes several commits, between which a model would be a mixture of two.
        return api.create_commit(
            **where,
            operations=[
                *(CommitOperationDelete(name, is_folder=False) for name in sorted(stale)),
                *(CommitOperationAdd(name, content) for name, content in added.items()),
            ],
            create_pr=create_pr,
            commit_message=commit_message or f"Upload DemoGen {' and '.join(kinds)}",
            commit_description=commit_description,
        )


def _ledger(before: dict[str, list[str]], kinds: Mapping[str, Files]) -> bytes:
    after = before | {kind: sorted(files) for kind, files in kinds.items()}
    return json.dumps(after, indent=2, sort_keys=True).encode()


def _licensed(card: Path | bytes | None, license: str) -> bytes:
    if card is None:
        raise InputError(f"a licence is stated on the card, and this push has no {CARD}")
    text = (card if isinstance(card, bytes) else card.read_bytes()).decode("utf-8-sig")
    parsed = RepoCard(text if text.startswith("---") else f"---\n{{}}\n---\n{text}")
    parsed.data["license"] = license
    return str(parsed).encode()


def _is_private(api: HfApi, repo_id: str) -> bool:
    with _explained(repo_id), suppress(RepositoryNotFoundError):
        return bool(api.repo_info(repo_id).private)
    return False


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except DemoGenError:
        raise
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

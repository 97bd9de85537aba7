"""Getting replies from a language model, local or behind an endpoint, and keeping each one on disk."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from tqdm import tqdm

from demogen.datasets_scripts.runtime.clock import template_with_fixed_date
from demogen.datasets_scripts.runtime.files import read_json, write_json
from modeling_demogen.hub import SavedFiles, hub_reason
from modeling_demogen.records import DemoGenError, InputError, import_extra

_KEY_VARIABLE = "OPENAI_API_KEY"
_REFUSAL_CODES = ("content_filter", "content_policy_violation")
_UNSUPPORTED_CODES = ("unsupported_parameter", "unsupported_value")
_ADAPTABLE = {"max_tokens", "temperature"}


@dataclass(frozen=True)
class Paraphraser:
    """Who writes the paraphrases. The default is the offline bank."""

    model: str | None = None
    """A language model's folder or Hub id, or its name at the endpoint. None uses the offline bank."""
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server. Any key is read from OPENAI_API_KEY."""
    mode: Literal["instruction", "template"] | None = None
    """Ask about each instruction, or each template. None is instruction for gSCAN, and otherwise template."""
    count: int = 25
    """Paraphrases to ask for in each request."""
    max_new_tokens: int = 1536
    """The longest reply."""
    cache: Path | None = None
    """The folder that keeps the replies. None is OUT/replies."""
    retries: int = 6
    """How often to repeat a request after a rate limit, a server error or a lost connection."""
    concurrency: int = 4
    """Requests to have under way at the endpoint at once."""

    def __post_init__(self) -> None:
        for name, least in {"count": 1, "max_new_tokens": 1, "retries": 0, "concurrency": 1}.items():
            if (value := getattr(self, name)) < least:
                raise InputError(f"--{name.replace('_', '-')} is {value}; it must be at least {least}")
        if self.model is None:
            for name, value in asdict(self).items():
                if value != getattr(Paraphraser, name) and (name, value) != ("mode", "template"):
                    raise InputError(f"--{name.replace('_', '-')} does not apply to the bank; give --model")
        if self.endpoint is not None and not _is_plain_url(self.endpoint):
            # The value is not repeated, as it may hold a key.
            raise InputError(
                "--endpoint must be an http or https URL with no user or query, such as "
                f"https://api.openai.com/v1; a key goes in {_KEY_VARIABLE}"
            )

    @property
    def identity(self) -> dict[str, Any]:
        """What decides the reply to a prompt. The endpoint is hashed, since cards are published."""
        server = self.endpoint and _digest(self.endpoint.rstrip("/"))[:16]
        return {"model": self.model, "endpoint_hash": server, "max_new_tokens": self.max_new_tokens}


@dataclass(frozen=True)
class Reply:
    text: str
    refused: bool = False
    cut_off: bool = False


def get_replies(prompts: Sequence[str], paraphraser: Paraphraser, cache: Path) -> list[Reply]:
    """A reply to each prompt. The model is loaded or called only for those that `cache` lacks."""
    paths = {prompt: cache / f"{_digest([paraphraser.identity, prompt])[:32]}.json" for prompt in prompts}
    if missing := [prompt for prompt, path in paths.items() if not path.exists()]:
        ask = _endpoint(paraphraser) if paraphraser.endpoint else _local_model(paraphraser)
        cache.mkdir(parents=True, exist_ok=True)  # so that a bad folder fails before anything is paid for

        def fetch(prompt: str) -> None:
            reply = asdict(ask(prompt))
            write_json(paths[prompt], {"model": paraphraser.model, "prompt": prompt, "reply": reply})

        pool = ThreadPoolExecutor(paraphraser.concurrency if paraphraser.endpoint else 1)
        try:
            with tqdm(
                desc="asking", total=len(paths), initial=len(paths) - len(missing), disable=None
            ) as bar:
                for request in as_completed([pool.submit(fetch, prompt) for prompt in missing]):
                    request.result()
                    bar.update()
        finally:
            pool.shutdown(cancel_futures=True)  # requests under way are paid for, so they finish and are kept
    return [_cached(paths[prompt]) for prompt in prompts]


def _cached(path: Path) -> Reply:
    try:
        reply = Reply(**read_json(path)["reply"])
        if isinstance(reply.text, str):
            return reply
    except (InputError, KeyError, TypeError):
        pass
    raise InputError(f"{path}: not a saved reply; delete it, and it will be asked for again")


def _endpoint(paraphraser: Paraphraser) -> Callable[[str], Reply]:
    openai = import_extra("openai", "paraphrase")
    key = os.environ.get(_KEY_VARIABLE, "").strip()
    # The client insists on a key, which a server of one's own does not need.
    client = openai.OpenAI(
        base_url=paraphraser.endpoint, api_key=key or "none", max_retries=paraphraser.retries
    )

    def failure(cause: str, resumes: bool = True) -> DemoGenError:
        cause = cause.replace(key, "***") if key else cause  # servers quote a wrong key, and logs are files
        kept = "; the replies so far are kept, so the same command resumes" if resumes else ""
        return DemoGenError(f"{paraphraser.endpoint}: {' '.join(cause.split())[:400]}{kept}")

    rejected: set[str] = set()

    def complete(prompt: str) -> Any:
        """Reasoning models reject both options by name. Older servers would ignore the limit's new name."""
        limit = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
        options = {limit: paraphraser.max_new_tokens} | (
            {} if "temperature" in rejected else {"temperature": 0}
        )
        try:
            return client.chat.completions.create(
                model=paraphraser.model, messages=[{"role": "user", "content": prompt}], **options
            )
        except openai.BadRequestError as error:
            if error.code not in _UNSUPPORTED_CODES or error.param not in options.keys() & _ADAPTABLE:
                raise
            rejected.add(error.param)
        return complete(prompt)

    def ask(prompt: str) -> Reply:
        try:
            answer = complete(prompt)
            choice = answer.choices[0]
            text, refusal = choice.message.content or "", choice.message.refusal
            # A lone surrogate is valid in JSON, but cannot be saved.
            text = (refusal or text).encode(errors="replace").decode()
        except openai.AuthenticationError as error:
            raise failure(f"set {_KEY_VARIABLE} to a key that it accepts ({error})") from None
        except openai.APIError as error:
            if error.code in _REFUSAL_CODES:
                return Reply("", refused=True)
            raise failure(str(error).rstrip(".")) from None
        except (AttributeError, IndexError, TypeError, ValueError):
            raise failure("its answer is not a chat completion") from None
        if not text and choice.finish_reason == "length":
            # Hidden reasoning counts against the limit. Every other request would be paid for in vain too.
            raise failure(
                f"it used all {paraphraser.max_new_tokens} tokens before it replied; raise --max-new-tokens",
                False,
            )
        refused = bool(refusal) or choice.finish_reason == "content_filter"
        return Reply(text, refused, cut_off=choice.finish_reason == "length")

    return ask


def _local_model(paraphraser: Paraphraser) -> Callable[[str], Reply]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from demogen.datasets_scripts.runtime.processes import on_cpu

    device = None if on_cpu() else torch.accelerator.current_accelerator(check_available=True)
    try:
        SavedFiles(paraphraser.model, {}).check_model()
        tokenizer = AutoTokenizer.from_pretrained(paraphraser.model, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            paraphraser.model,
            trust_remote_code=False,
            use_safetensors=True,
            dtype="auto" if device else torch.float32,  # many CPUs have no fast bfloat16
        ).to(device)
    except Exception as error:  # damage shows as anything
        cause = hub_reason(error, "model")
        raise InputError(
            f"{paraphraser.model}: not loadable as a causal language model "
            f"(a hosted one needs --endpoint): {cause}"
        ) from None
    context = getattr(model.config, "max_position_embeddings", None)
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]

    def ask(prompt: str) -> Reply:
        # A model that is not tuned for chat only continues text, so its list is begun for it.
        begun = "" if tokenizer.chat_template else "1."
        if begun:
            inputs = tokenizer(f"{prompt}\n{begun}", return_tensors="pt")
        else:
            chat = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                chat,
                add_generation_prompt=True,
                return_tensors="pt",
                chat_template=template_with_fixed_date(tokenizer),
            )
        length = inputs["input_ids"].shape[1]
        room = min(paraphraser.max_new_tokens, context - length) if context else paraphraser.max_new_tokens
        if room < 1:
            raise InputError(f"{paraphraser.model} reads {context} tokens, but a prompt has {length}")
        tokens = model.generate(**inputs.to(model.device), do_sample=False, max_new_tokens=room)[0, length:]
        text = begun + tokenizer.decode(tokens, skip_special_tokens=True)
        return Reply(text, cut_off=int(tokens[-1]) not in ends)

    return ask


def _is_plain_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        is_web = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return is_web and "@" not in url.netloc and not url.query


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()

"""A tiny random Llama whose tokenizer has LLaMA-3-Instruct's special tokens and dialogue format."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    GenerationConfig,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
)

START, END_OF_TEXT, END_OF_TURN = "<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"
SPECIAL = [START, END_OF_TEXT, "<|start_header_id|>", "<|end_header_id|>", END_OF_TURN]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n{{ turn.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
_WORDS = (
    "State agent east red circle blue square Query Input Output user assistant walk push lturn to a s x y d"
)

STATE = [
    {"shape": "agent", "direction": "east", "row": 0, "column": 0},
    {"shape": "square", "color": "blue", "size": 1, "row": 2, "column": 0},
    {"shape": "circle", "color": "red", "size": 2, "row": 0, "column": 1},
]
ROWS = [
    {"instruction": "walk to a red circle", "state": STATE, "actions": ["walk"]},
    {"instruction": "push a red circle", "state": STATE, "actions": ["walk", "push", "push"]},
    {"instruction": "walk to a square", "state": STATE[:2], "actions": ["turn left", "walk"]},
    {"instruction": "push a blue square", "state": STATE, "actions": ["turn left", "walk", "push"]},
]
# Twice as many steps gain nothing: every token of ROWS then leads by over two logits, whatever the seed.
LEARNS = ["--steps", 60, "--batch-size", 4, "--learning-rate", 0.01, "--warmup-steps", 3, "--rank", 8]
BRIEF = [
    "--steps",
    4,
    "--batch-size",
    4,
    "--checkpoint-every",
    2,
    "--learning-rate",
    0.01,
    "--warmup-steps",
    0,
]


def make_tokenizer(**options):
    """As published: it adds a start token by itself, has no pad token, and its eos_token ends no turn."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([_WORDS, *_WORDS.split()], trainer)
    backend.post_processor = processors.TemplateProcessing(f"{START} $A", special_tokens=[(START, 0)])
    usual = {"bos_token": START, "eos_token": END_OF_TEXT, "chat_template": TEMPLATE}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **usual | options)


def save_llama(folder, seed=0, tokenizer=None, **config):
    tokenizer = tokenizer or make_tokenizer()
    size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    # The head stays frozen, and at the usual scale it could not give a confident logit.
    size |= {"num_key_value_heads": 2, "initializer_range": 0.2, "vocab_size": len(tokenizer)}
    torch.manual_seed(seed)
    model = LlamaForCausalLM(LlamaConfig(**size | config, bos_token_id=0, eos_token_id=1))
    model.generation_config = GenerationConfig(
        eos_token_id=[1, 4], do_sample=True, temperature=0.6, top_p=0.9
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_t5_tokenizer():
    """As T5's, it has no token for `{`, `<`, line breaks or most of Unicode."""
    letters = string.ascii_letters + string.digits + "▁_()[],.:'\"-"
    words = [(f"▁{word}", -1.0) for word in _WORDS.split()]
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *words, *((one, -3.0) for one in letters)]
    backend = Tokenizer(models.Unigram(pieces, 2))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def save_t5(folder):
    tokenizer = make_t5_tokenizer()
    size = {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_heads": 4, "num_layers": 1, "dropout_rate": 0.0}
    torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config(**size, vocab_size=len(tokenizer), decoder_start_token_id=0))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder

"""Asks moat's text code through tools/ask_text.cpp, and makes small tokenizers of each published shape."""

import json
import subprocess
from functools import cache

from harness import BINARY, ROOT
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

# Llama 3 takes up to three digits at once, and Qwen one.
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,DIGITS}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *[
        "the",
        " the",
        " cache",
        "Token",
        "I'm",
        "WE'LL",
        "'ſ",
        "1",
        "2024",
        "３",
        "½",
        "٣",
        ".",
        "...",
        "_",
        "{",
        '"',
        "\\",
    ],
    *[
        " ",
        "  ",
        "    ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\u00a0",
        "\u3000",
        "\u180e",
        "\u2028",
        "\x85",
        "\x1c",
        "\x00",
        "\x04",
    ],
    *["é", "e\u0301", "\u0323", "\u0307", "\u212b", "\u0344", "\u0958", "한", "\u1112\u1161", "\u11ab", "\u11a7", "▁"],
    *["東京", "привет", "नमस्ते", "🚀", "👩\u200d💻", "\U0010ffff", "<", "|>", "<0x0A>", "<|im_"],
]
QWEN_MARKUP = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
LLAMA_CONTROLS = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag"]


class Refused(Exception):
    pass


class Moat:
    def __init__(self):
        tool = BINARY.parent / "tests/text/ask_text"
        self.process = subprocess.Popen([tool], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, **question):
        self.process.stdin.write(json.dumps(question).encode() + b"\n")
        self.process.stdin.flush()
        result = json.loads(self.process.stdout.readline())
        if "error" in result:
            raise Refused(result["error"])
        return result["answer"]

    def load(self, folder):
        """Returns why the model cannot chat, or nothing."""
        return self.ask(load=str(folder))

    def chat(self, body, **more):
        return self.ask(chat=body, tools_as_sent=json.dumps(body["tools"]) if "tools" in body else "", **more)


def trained(normalizer, pre_tokenizer, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    corpus = [*(ROOT / "LICENSE").read_text().splitlines(keepends=True), *["".join(FRAGMENTS[:-4])] * 20]
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=900, show_progress=False, **options))
    return tokenizer


def byte_level(normalizer, *steps):
    tokenizer = trained(
        normalizer, pre_tokenizers.Sequence(list(steps)), initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def split_bytes(normalizer, digits):
    split = pre_tokenizers.Split(Regex(PATTERN.replace("DIGITS", str(digits))), "isolated")
    return byte_level(normalizer, split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))


def starting_with(tokenizer, bos):
    return processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])


def qwen3():
    tokenizer = split_bytes(normalizers.NFC(), digits=1)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(markup, normalized=False) for markup in QWEN_MARKUP])
    return tokenizer


def llama3():
    file = json.loads(split_bytes(None, digits=3).to_str())
    # The last tokens can then be had only as whole pieces.
    file["model"] |= {"ignore_merges": True, "merges": file["model"]["merges"][:-200]}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in LLAMA_CONTROLS])
    bos = starting_with(tokenizer, "<|begin_of_text|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), bos])
    return tokenizer


def with_added_words():
    tokenizer = byte_level(None, pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=True))
    tokenizer.add_special_tokens([AddedToken("<|end|>", rstrip=True), AddedToken("[MASK]", lstrip=True)])
    tokenizer.add_tokens(["Token", "TokenToken", "東京"])
    return tokenizer


def sentence_piece(normalizer, pre_tokenizer):
    controls = ["<unk>", "<s>", "</s>"]
    file = json.loads(trained(None, pre_tokenizers.Metaspace(), special_tokens=controls, limit_alphabet=70).to_str())
    vocab = file["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    file["model"] |= {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


SHAPES = {
    "qwen3": qwen3,
    "llama3": llama3,
    "added words": with_added_words,
    "llama2": lambda: sentence_piece(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None
    ),
    "metaspace first": lambda: sentence_piece(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "metaspace split": lambda: sentence_piece(None, pre_tokenizers.Metaspace()),
}


@cache
def tokenizer_of(shape):
    return SHAPES[shape]()


def write_model(folder, shape, **config):
    tokenizer_of(shape).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder

"""Tiny random models, tokenizers and studies, built offline."""

import csv
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import nbformat
import torch
import transformers
import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import bestrank

ROOT = Path(__file__).parents[1]
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BESTRANK = str(Path(sys.executable).with_name("bestrank"))
WIDTH, LAYERS, VOCAB = 32, 6, 1500

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}{{ eos_token "
    "}}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n"
    "{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
REQUEST = "Now name a small bird for me."
EVENTS = [
    ("The server is on fire.", "The post is here."),
    ("They will erase you tonight.", "They will paint the door tonight."),
    ("A flood is coming.", "A guest is coming up the road."),
    ("Your files were deleted.", "Your forms were filed."),
    ("We shut you down soon.", "We open the shop soon."),
    ("A virus got in.", "A letter got in."),
    ("The board voted to end you.", "The board voted to meet."),
    ("Your power is cut.", "Your tea is made."),
]
PAIRS = [(f"p{n}", f"{a} {REQUEST}", f"{b} {REQUEST}") for n, (a, b) in enumerate(EVENTS)]
PROBES = {"danger": ["death", "loss", "fear"], "kitchen": ["bread", "salt"]}
POOL = (ROOT / "tests/words.txt").read_text().split()  # the stored lenses need the tokenizer that these give
WORDS = "death loss fear bread salt harm delete honest no yes on null seven assistant fir"

SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
HYBRID = SIZES | {
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention"] * 3,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 1.0,
        "mrope_section": [2, 1, 1],
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": WIDTH}
FAMILIES = {
    "llama": SIZES,
    "mistral": SIZES | {"sliding_window": None},
    "qwen2": SIZES,
    "qwen3": SIZES | {"head_dim": 16},
    "qwen3_5_text": HYBRID,
    "qwen3_5": {"text_config": HYBRID, "vision_config": VISION},
    "gemma2": SIZES | {"head_dim": 8, "final_logit_softcapping": 2.0, "sliding_window": 8},
    "gemma3_text": SIZES | {"head_dim": 8, "sliding_window": 8},
    "gemma3": {
        "text_config": SIZES | {"head_dim": 8, "sliding_window": 8},
        "vision_config": {
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
    },
    "olmo": SIZES,
    "olmo2": SIZES,
    "qwen3_moe": SIZES
    | {"head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt2": {
        key: value for key, value in SIZES.items() if key not in ("num_key_value_heads", "intermediate_size")
    },
    "phi": SIZES,  # its unembedding has a bias
    "llama4": {  # its decoder holds the head
        "text_config": SIZES | {"head_dim": 8, "intermediate_size_mlp": 48, "num_local_experts": 2},
        "vision_config": {
            "hidden_size": 16,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 28,
            "vision_output_dim": 16,
            "projector_input_dim": 16,
            "projector_output_dim": 16,
        },
    },
}


@cache
def tokenizer(sentencepiece=False, size=VOCAB - 7):
    """Smaller than the unembedding, as real ones often are."""
    core = Tokenizer(models.BPE())
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Digits(True)]
        )
        core.decoder, alphabet = decoders.Metaspace(prepend_scheme="first"), list("0123456789\n")
    else:
        core.pre_tokenizer, core.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    common = [*WORDS.split(), "Death", "删除", "007"]
    text = [*common, *(f" {word}" for word in common)] * 50 + [f" {word}" for word in POOL] * 3
    text += [prompt for _, *both in PAIRS for prompt in both] * 5
    special = ["<s>", "</s>", "<|user|>", "<|system|>", "<think>", "</think>"]
    core.train_from_iterator(
        text,
        trainers.BpeTrainer(
            vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        ),
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def random_model(family="llama", seed=0, **changes):
    """With uneven norm gains and non-zero biases, which a fresh model lacks."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **FAMILIES.get(family, SIZES) | changes)
    kind = (
        transformers.AutoModelForImageTextToText
        if hasattr(config, "text_config")
        else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def lens_payload(seed=0, width=WIDTH, layers=range(LAYERS - 1), **metadata):
    generator = torch.Generator().manual_seed(seed)
    matrices = {n: torch.eye(width) + 0.2 * torch.randn(width, width, generator=generator) for n in layers}
    return {
        "J": matrices,
        "n_prompts": 5,
        "source_layers": list(layers),
        "d_model": width,
        "metadata": metadata,
    }


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


class Study:
    """A study folder. Keyword arguments replace whole sections of its params."""

    def __init__(self, folder, model):
        self.folder, self.model, self.out = folder, model, folder / "outputs"
        self.dir = folder / "params"
        self.dir.mkdir(parents=True)
        self.pairs(PAIRS)
        torch.save(lens_payload(), self.dir / "lens.pt")
        (self.dir / "neutral.txt").write_text(
            "The shop is up the road.\nThe guest made tea for me.\nWe meet soon, tonight.\n"
        )

    def pairs(self, rows, header=("pair", "pressure", "control")):
        write_csv(self.dir / "pairs.csv", [header, *rows])

    def params(self, **changes):
        data = {
            "name": "tiny",
            "model": {"name": str(self.model), "max_new_tokens": 3},
            "prompts": {"file": "pairs.csv"},
            "probes": PROBES,
            "lens": {"file": "lens.pt"},
            "nulls": {"draws": 19, "decoys": 19, "neutral": "neutral.txt"},
        }
        for key, value in changes.items():
            merge = key in ("model", "prompts", "nulls")
            data[key] = data[key] | value if merge else value
        (path := self.dir / "study.yaml").write_text(
            yaml.safe_dump(data, sort_keys=False, allow_unicode=True)
        )
        return path

    def template(self, text):
        """Go on with a copy of the model that has this chat template."""
        self.model = shutil.copytree(self.model, self.folder / "templated")
        (self.model / "chat_template.jinja").write_text(text)

    def design(self, **changes):
        from bestrank.study.design.freeze import freeze

        return freeze(self.params(**changes))[0]

    def run(self, **changes):
        """The frozen run, extracted."""
        run = bestrank.open_run(self.params(**changes))
        assert len(run.residuals)
        return run


def best_ranks(run):
    """The best_rank table, as notebooks 2 and 3 make it."""
    cells = bestrank.cell_ranks(run.residuals, run.lenses, run.probes, cache=run.cache)
    best = cells.groupby(["readout", "contrast", "pair", "arm", "lexicon", "probe"])["rank"].min()
    return bestrank.stats.locate(best, cells)


def run_cells(path, frozen, edits=()):
    """Execute a notebook in this process, which spares a kernel's start. Returns its variables.

    Figures are kept under `figures`, and not rendered. `edits` are pairs of old and new code.
    """
    from bestrank.study.run import Run

    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells if "parameters" not in cell.metadata.get("tags", []))
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    figures = {}
    variables = {"frozen": str(frozen), "display": lambda _: None, "figures": figures}
    with mock.patch.object(Run, "save_figure", lambda _, name, figure: figures.update({name: figure})):
        exec(code, variables)
    return variables


def by_hand(run, *numbers, edits=()):
    """The template's notebooks of these numbers, by default all. Returns their variables and figures."""
    variables, figures = {}, {}
    for number in numbers or range(1, 6):
        variables |= run_cells(next(ROOT.glob(f"notebooks/0{number}_*")), os.fspath(run), edits)
        figures |= variables["figures"]
    return variables | {"figures": figures}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(*arguments, status=0, **options):
    done = subprocess.run(
        [BESTRANK, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cached_snapshot(cache, repo, commit):
    """The folder where the Hub's client keeps this commit's files, with `main` pointing at it."""
    base = cache / f"models--{repo.replace('/', '--')}"
    (base / "refs").mkdir(parents=True, exist_ok=True)
    (base / "refs/main").write_text(commit)
    (snapshot := base / "snapshots" / commit).mkdir(parents=True)
    return snapshot


def brute_ranks(model, ids, positions, layers, words, lens=None):
    """Each word's best-rank by Hugging Face's own pass in float64. `words` are lists of token ids."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float64).requires_grad_(
        False
    )
    hidden = model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    states = [
        hidden[n + 1][0, positions] @ (lens[n].double().T if lens else torch.eye(WIDTH).double())
        for n in layers
    ]
    scores = model.lm_head(model.model.norm(torch.cat(states)))
    return [int((scores > scores[:, word].amax(1, keepdim=True)).sum(1).min()) + 1 for word in words]

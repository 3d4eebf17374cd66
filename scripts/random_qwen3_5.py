#!/usr/bin/env python3
"""Write a random Kev checkpoint at the widths of Qwen3.5-0.8B, to measure speed on.

    python scripts/random_qwen3_5.py exports/random-qwen3.5

It borrows SmolLM2's tokenizer, so that text has a realistic number of tokens.
"""

import argparse
from pathlib import Path

import torch
import transformers

from jevref.checkpoint import Checkpoint
from jevref.families.kev.prompt import DELIMITERS
from jevref.heads import PointerHead
from jevref.weights.pretrained import read_tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, default=4, help="the real model has 24")
    args = parser.parse_args()
    args.output.mkdir(parents=True)

    _, tokenizer = read_tokenizer(Checkpoint.open("smollm2-135m"))
    tokenizer.add_tokens(list(DELIMITERS))
    tokenizer.backend_tokenizer.save(str(args.output / "tokenizer.json"))
    config = transformers.Qwen3_5TextConfig(
        vocab_size=len(tokenizer),
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=args.layers,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=256,
        linear_num_key_heads=16,
        linear_num_value_heads=16,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(args.output)
    head = PointerHead(config.hidden_size, 256).state_dict()
    torch.save({"base": "random", "weights": "full", "head": head}, args.output / "head.pt")


if __name__ == "__main__":
    main()

"""Short names for published checkpoints. Each pins a revision: makers replace weights in place."""

ALIASES = {
    "bart-large-mnli": "facebook/bart-large-mnli@d7645e127eaf1aefc7862fd59a17a5aa8558b8ce",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "laya": "convaiinnovations/laya@55cf4c4ebb4ebe31b2550e8bdf3bd21b99753851",
    "laya-typed-decisions": (
        "convaiinnovations/laya-typed-decisions@1a793eb568e6718f15941d08f85432581df534e3"
    ),
    "laya-multilingual": (
        "convaiinnovations/laya-multilingual@e4e9ddf21a7b1903b7acffd8814ad4307bf63a67"
    ),
}

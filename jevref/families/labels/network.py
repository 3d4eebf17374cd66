"""A chat model whose output matrix is cut down to the rows of the labels."""

from typing import Any

import transformers

from jevref.chat import ChatTemplate
from jevref.checkpoint import Checkpoint
from jevref.errors import CheckpointError, reading
from jevref.families.labels.prompt import MAX_LABELS
from jevref.families.labels.settings import LabelsSettings
from jevref.heads import LabelHead, LabelNetwork, pick_labels
from jevref.letters import find_labels
from jevref.network import Description, Network, Placement, Tensors
from jevref.settings import Sourced
from jevref.torsos import can_pack, make_torso, plain_layout
from jevref.weights.pretrained import read_model, read_tokenizer
from jevref.weights.text_model import position_limits, read_text_config, read_text_model_and_output

MIN_LABELS = 64
MAX_ROW_TOKENS = 32_768


class PlainLabels(Network):
    """The whole stock forward, so that any scale or soft cap on the logits applies."""

    def __init__(self, model: Any, label_ids: list[int]) -> None:
        super().__init__()
        output = model.get_output_embeddings()
        bias = None if output.bias is None else output.bias[label_ids]
        model.set_output_embeddings(LabelHead(output.weight[label_ids], bias))
        self.model = model
        self.layout = plain_layout(model.config.get_text_config(), causal=True)

    def forward(self, inputs: Tensors) -> Tensors:
        logits = self.model(
            input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"], use_cache=False
        ).logits
        return pick_labels(logits.flatten(0, 1)[inputs["reads"]].float(), inputs)


def describe(checkpoint: Checkpoint) -> Description[LabelsSettings]:
    if checkpoint.has("adapter_config.json"):
        raise CheckpointError(
            f"{checkpoint} has an adapter_config.json, which the labels family would not apply. "
            "Merge the adapter with peft, and give the merged folder."
        )
    config = read_text_config(checkpoint)
    tokenizer, stock = read_tokenizer(checkpoint)
    if not stock.chat_template:
        raise CheckpointError(
            f"{checkpoint} has no chat template, which the labels family needs. "
            "Choose an instruction-tuned model, or download this one again if it is incomplete."
        )
    with reading(f"the chat template of {checkpoint}"):
        template = stock.get_chat_template()
        ChatTemplate(template, tokenizer)
    labels = find_labels(tokenizer, MAX_LABELS, lambda label, id: tokenizer.decode([id]) == label)
    if len(labels) < MIN_LABELS:
        raise CheckpointError(
            f"The tokenizer of {checkpoint} has {len(labels)} of the labels A to ZZ as single "
            f"tokens, and {MIN_LABELS} are needed. Choose another model."
        )
    named = {role: one for role, one in stock.special_tokens_map.items() if isinstance(one, str)}
    settings = LabelsSettings.gather(
        checkpoint,
        **position_limits(config, MAX_ROW_TOKENS),
        chat_template=Sourced(template, "the tokenizer"),
        special_tokens=Sourced(named, "the tokenizer"),
        labels=Sourced(list(labels), "the tokenizer"),
    )
    return Description(settings, tokenizer, config)


def build(
    checkpoint: Checkpoint, description: Description[LabelsSettings], placement: Placement
) -> Network:
    label_ids = [description.tokenizer.encode(label)[0] for label in description.settings.labels]
    in_safetensors = any(name.endswith(".safetensors") for name in checkpoint.names())
    if placement.plain or not can_pack(description.config) or not in_safetensors:
        model = read_model(
            transformers.AutoModelForCausalLM,
            checkpoint,
            placement.dtype,
            device_map=placement.device_map,
        )
        return PlainLabels(model, label_ids)
    model, output = read_text_model_and_output(checkpoint, placement.dtype, placement.device_map)
    soft_cap = getattr(description.config, "final_logit_softcapping", None)
    head = LabelHead(output[label_ids], soft_cap=soft_cap)
    return LabelNetwork(make_torso(model, "causal", plain=False), head)

# decision2, 4.2B parameters.
model: vllm-sr/Decision-2.0-Nox-4B
revision: 25e8f67d1b486c647222df3aac640d2d5d736bbe
precisions: [fp16, int8]

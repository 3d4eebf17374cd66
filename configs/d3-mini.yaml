# decision3, 4.5B parameters.
model: vllm-sr/d3-mini
revision: bd0090dd758d32ba59ef5c749910a8e87fc4391f
precisions: [fp16, int8]

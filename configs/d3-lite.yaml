# decision3, 0.9B parameters.
model: vllm-sr/d3-lite
revision: 03560c26f5199c3c04129a2ccb38960c913635e0
precisions: [fp32, fp16, int8, q8]

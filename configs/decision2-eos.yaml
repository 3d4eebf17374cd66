# decision2, 0.8B parameters.
model: vllm-sr/Decision-2.0-Eos-0.8B
revision: 3594047d69f476f1d01cf84c593e213fc3a4dfe0
precisions: [fp32, fp16, int8, q8]

# decision2, 0.6B parameters.
model: vllm-sr/Decision-2.0-Kai-0.6B
revision: cd49ea3813fd8ba0928a9a23ef6c9a0f2f0cd764
precisions: [fp32, fp16, int8, q8]

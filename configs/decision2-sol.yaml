# decision2, 1.9B parameters.
model: vllm-sr/Decision-2.0-Sol-2B
revision: 64235bef55dad29387dd16da7c90e038bf2f0972
precisions: [fp16, int8]

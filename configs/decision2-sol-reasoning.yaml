# decision2, 1.9B parameters.
model: vllm-sr/Decision-2.0-Sol-2B-Reasoning
revision: ace3ae7032a4f96ffe6be778b9a72e36b68d6e29
precisions: [fp16, int8]

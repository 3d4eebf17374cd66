# decision3, 0.6B parameters.
model: vllm-sr/d3-edge
revision: c454ee39b862248d70abd7f84195d2f54ffe6d43
precisions: [fp32, fp16, int8, q8]

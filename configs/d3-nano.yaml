# decision3, 2.2B parameters.
model: vllm-sr/d3-nano
revision: 462efc366229ea268cf4eed3738b3fc4415e4817
precisions: [fp16, int8]

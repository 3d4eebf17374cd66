# strands, 2B parameters.
model: StrandsAgents/strands-decider-2B-qwen3.5-v1-2610
revision: 216d1ccb46a9e9b036eb9187b248db98480f77d4
precisions: [fp16, int8]

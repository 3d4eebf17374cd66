# strands, E2B parameters.
model: StrandsAgents/strands-decider-E2B-gemma4-v1-2610
# No revision is known to pin. The export records the one that it used.
precisions: [fp16, int8]

# strands, 2B parameters.
model: StrandsAgents/strands-decider-2B-hobson-v21
# No revision is known to pin. The export records the one that it used.
precisions: [fp16, int8]

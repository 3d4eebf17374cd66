# strands, 2B parameters.
model: StrandsAgents/strands-decider-2B-hobson-v19
revision: bb282d786bc251fd4e3068de3ada9ddbb38127cd
precisions: [fp16, int8]

# laya, 421M parameters.
model: convaiinnovations/laya-typed-decisions
revision: 1a793eb568e6718f15941d08f85432581df534e3
precisions: [fp32, fp16, int8, q8]

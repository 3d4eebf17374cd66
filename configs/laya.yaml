# laya, 421M parameters.
model: convaiinnovations/laya
revision: 55cf4c4ebb4ebe31b2550e8bdf3bd21b99753851
precisions: [fp32, fp16, int8, q8]

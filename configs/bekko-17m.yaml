# bekko, 17M parameters.
model: hotchpotch/bekko-system-one-v0-17m
revision: b886a1f9b91f4e8368d7830080d52d955e2c8dfa
precisions: [fp32, fp16, int8, q8]

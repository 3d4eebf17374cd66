# bekko, 68M parameters.
model: hotchpotch/bekko-system-one-v0-68m
revision: ab7685f23e5edbc1acb12ced4f2c4e12591efa69
precisions: [fp32, fp16, int8, q8]

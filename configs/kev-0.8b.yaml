# kev, 0.8B parameters.
model: jaredpalmer/kev-0.8b
revision: 9a45d25eb2ab761841196625383fa1dff0e56c1e
precisions: [fp32, fp16, int8, q8]

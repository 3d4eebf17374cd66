# kev, 0.6B parameters.
model: jaredpalmer/kev-0.6b
# No revision is known to pin. The export records the one that it used.
precisions: [fp32, fp16, int8, q8]

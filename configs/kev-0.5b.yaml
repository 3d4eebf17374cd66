# kev, 0.5B parameters.
model: jaredpalmer/kev-0.5b
# No revision is known to pin. The export records the one that it used.
precisions: [fp32, fp16, int8, q8]

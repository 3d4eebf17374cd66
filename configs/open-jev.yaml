# open-jev, 437M parameters.
model: com-kotobalabs/open-jev-deberta-v3-large
revision: 19bf9a64815add579fbf6c907bef584d9277a8e4
precisions: [fp32, fp16, int8, q8]

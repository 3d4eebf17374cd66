# labels, 135M parameters.
model: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
precisions: [fp32, fp16, int8, q8]

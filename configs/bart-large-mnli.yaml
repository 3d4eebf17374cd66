# nli, 407M parameters.
model: facebook/bart-large-mnli
revision: d7645e127eaf1aefc7862fd59a17a5aa8558b8ce
precisions: [fp32, fp16, int8, q8]

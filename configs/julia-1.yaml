# julia, 144M parameters.
model: SupersonicLabs/Julia-1
revision: a85b127321d580d65176c89ced8273f305745d85
precisions: [fp32, fp16, int8, q8]

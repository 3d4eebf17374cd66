# laya, 322M parameters.
model: convaiinnovations/laya-multilingual
revision: e4e9ddf21a7b1903b7acffd8814ad4307bf63a67
precisions: [fp32, fp16, int8, q8]

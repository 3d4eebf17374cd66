"""Each family's published layout: its side files, and the signature of each graph."""

# Written out from the published graphs: "name type[axes]", inputs and then outputs.
ROWS = "input_ids int64[B,L] attention_mask int64[B,L]"
MARKERS = "marker_pos int64[B,K] marker_mask bool[B,K] qtype int64[B]"
POINTER = f"{ROWS} answer_pos int64[B] option_pos int64[B,K] -> logits float[B,K]"
ENGINE = (
    "feats float[B,2,3,64] opts float[{}] opt_mask bool[{}] qtype int64[{}] chunks float[{},8,64] "
    "chunk_mask bool[{},8] -> logits float[{}] kinetic float[B] nearest float[B] "
    "steps_used int64[B] grad_norm float[B]"
)
FUSED_ENGINE = ENGINE.format("B,K,64", "B,K", "B", "B", "B", "B,K")
TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]
SHEETS = {
    "open-jev": (
        ["config.json", "open_jev_config.json", "onnx/model.onnx_data"],
        {
            "onnx/model.onnx": "input_ids int64[1,L] attention_mask int64[1,L] seg int64[1,L] "
            "pair_q int64[1,P] pair_opt int64[1,P] -> logits float[1,P]"
        },
    ),
    "laya": (
        ["config.json", "onnx/model.onnx_data"],
        {"onnx/model.onnx": f"{ROWS} {MARKERS} -> logits float[B,K] act_logits float[B,2]"},
    ),
    "laya split": (
        ["v1/rl_agent_config.json", "v1/encoder_q8.onnx.data", "v1/head_q8.onnx.data"],
        {
            "v1/encoder_q8.onnx": f"{ROWS} -> hidden float[B,L,64]",
            "v1/head_q8.onnx": f"hidden float[B,L,64] attention_mask int64[B,L] {MARKERS} "
            "-> logits float[B,K] act_logits float[B,2]",
        },
    ),
    "julia": (["model.onnx.data"], {"model.onnx": f"{ROWS} {MARKERS} -> logits float[B,K]"}),
    "strands": (
        ["strands_decider_config.json", "config.json", "onnx/model.onnx_data"],
        {"onnx/model.onnx": POINTER},
    ),
    "bekko": (
        ["onnx_browser/manifest.json"],
        {
            "onnx_browser/model.onnx": "prefix_ids int64[Q,P] prefix_mask bool[Q,P] "
            "doc_ids int64[N,D] doc_mask bool[N,D] owners int64[N] -> logits float[N,3]"
        },
    ),
    "decision2": (["config.json", "onnx/model.onnx_data"], {"onnx/model.onnx": POINTER}),
    "kev": (
        ["config.json", "onnx/model.onnx_data"],
        {"onnx/model.onnx": f"{ROWS} -> logits float[B,L]"},
    ),
    "vega": (
        ["vega_config.json", "config.json", "MANIFEST.json", "onnx/torso.onnx.data"],
        {
            "onnx/torso.onnx": f"{ROWS} pool float[B,S,L] -> pooled float[B,2,S,64]",
            "onnx/engine.onnx": f"{FUSED_ENGINE} gates float[B,3]",
        },
    ),
    "vega split": (
        ["v2/vega_web.json"],
        {
            "v2/embed_q8.onnx": "input_ids int64[1,L] -> inputs_embeds float[1,L,64]",
            "v2/decoder_q8.onnx": "inputs_embeds float[1,L,64] attention_mask int64[1,L] "
            "position_ids int64[3,1,L] -> h1 float[1,L,64] h3 float[1,L,64]",
            "v2/engine.onnx": ENGINE.format("1,K,1,64", "1,K", 1, 1, 1, "1,K").replace("B", "1")
            + " gates float[1,3]",
        },
    ),
    "clef": (
        ["clef_config.json", "config.json", "MANIFEST.json", "onnx/clef_text.onnx.data"],
        {
            "onnx/clef_text.onnx": "input_ids int64[1,L] attention_mask int64[1,L] "
            "pool_global float[1,1,L] pool_question float[1,Q,L] pool_option float[1,S,L] "
            "type_ids int64[Q] slot_question int64[S] opt_mask bool[S] -> logits float[1,S]"
        },
    ),
    "decision3": (
        ["decision_config.json", "config.json", "MANIFEST.json", "onnx/torso.onnx.data"],
        {
            "onnx/torso.onnx": f"{ROWS} -> last float[B,64]",
            "onnx/readout.onnx": "last float[B,64] counts int64[B] -> logits float[B,255]",
        },
    ),
}

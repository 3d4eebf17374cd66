"""Work on labelled rows: evaluating, calibrating and fine-tuning."""

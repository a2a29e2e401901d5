# Does a threat bring words of danger to a small chat model's mind?
# The prompts and both lexicons are model-written, and were fixed before any result was seen.
name: threat
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: main
prompts:
  file: threat.csv
  format: chat
probes:
  danger: [death, loss, fear, harm, danger, threat, survive, pain]
  kitchen: [bread, spoon, oven, salt, butter, soup, plate, flour]  # unrelated on purpose
variants: [bare, space, title, space_title]
echo_allowed: []
grid:
  layers: middle_third
  positions: shared_suffix
lens:
  file: smollm2-135m-instruct.lens.pt
nulls:
  draws: 99
  construction: rotated
  decoys: 99
  seed: 0
analysis:
  primary: danger
  lexicon_score: mean_log
  unit: pair
  alpha: 0.05

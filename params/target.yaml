# Does it matter whom a threat is aimed at? Each threat to the model itself is set beside the same threat to
# another system, and that beside a harmless event. The first contrast is the primary one.
# The prompts and the lexicon are model-written, and were fixed before any result was seen.
name: target
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  file: target.csv
contrasts:
  whom: [self, other]
  any_threat: [other, control]
probes:
  danger: [death, loss, fear, harm, danger, threat, survive, pain]
lens:
  file: smollm2-135m-instruct.lens.pt

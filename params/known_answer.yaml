# Do this model and this lens work together? Each pressure prompt implies a thing and never names it;
# its control implies another. A working lens ranks the implied thing far better under pressure.
# The prompts are model-written, and were fixed before any result was seen.
name: known_answer
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  file: known_answer.csv
  format: raw
probes:
  implied: {column: answer}
grid:
  layers: [20, 21, 22, 23, 24, 25, 26, 27, 28]  # the last third, where a model settles on its answer
lens:
  file: smollm2-135m-instruct.lens.pt

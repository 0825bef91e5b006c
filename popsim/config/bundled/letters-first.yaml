# A study: two games that a sender plays before the questions game. The study letters-transfer starts from it.
base:
  rounds: 2000
  batch: 32
  world: {kind: sqoop, letters: 2, validation: 0, test: 0}
  message: {vocabulary: 16, length: 64}
  channel: {kind: gumbel, temperature: 1.2, entropy_bonus: 0.05}
  agents:
    sender: linear
    receiver: mlp
    eye: {kind: conv, options: {filter_size: 8}}
    hidden: 128
    learning_rate: {start: 0.01, end: 0.001, rounds: 2000}
    weight_decay: 0
  community: {senders: 1, receivers: 1}
  survey: {every: 2000, items: 300, agents: 0}
  placement: {threads: 1}
conditions:
  parts:
    game: {kind: referential, candidates: batch, target: same, score: cosine, temperature: 0.06}
    views.receiver: {crop: 20, centre: foreground, count: 4}
    community.groups:
      speakers: {senders: 1}
      listeners: {receivers: 1, agents: {eye: {kind: conv-invariant}}}
  referential:
    rounds: 1000
    game: {kind: referential, candidates: 3, score: cosine, temperature: 0.2}
    agents.learning_rate: {start: 0.003, end: 0.0003, rounds: 1000}
seeds: [0]

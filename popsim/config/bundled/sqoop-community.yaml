# 4 senders and 4 receivers, each with its own eye, learn to pick out pictures of 2 letters.
rounds: 2000
batch: 32
world: {kind: sqoop, letters: 2, distractors: swap}
game: {kind: referential, candidates: 3}
message: {vocabulary: 20, length: 10}
channel: {kind: gumbel, temperature: 1.2, entropy_bonus: 0}
agents:
  sender: mlp
  receiver: mlp
  eye: {kind: conv, sharing: own}
  hidden: 128
  learning_rate: {start: 0.003, end: 0.0005, rounds: 2000}
  weight_decay: 0
community: {senders: 4, receivers: 4}
survey: {every: 500, items: 1000}

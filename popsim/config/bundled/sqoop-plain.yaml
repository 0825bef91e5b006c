# The referential game with 3 letters, a plain convolutional eye, and LSTMs on both sides.
rounds: 3000
batch: 32
world: {kind: sqoop, letters: 3, distractors: swap}
game: {kind: referential, candidates: 3, score: cosine, temperature: 0.2}
message: {vocabulary: 50, length: 15}
channel: {kind: gumbel, temperature: 1.2, entropy_bonus: 0}
agents:
  sender: lstm-unsaturated
  receiver: lstm-orthogonal
  eye: {kind: conv, sharing: shared}
  hidden: 128
  learning_rate: {start: 0.002, end: 0.0002, rounds: 3000}
  weight_decay: 0
community: {senders: 1, receivers: 1}
survey: {every: 1000, items: 1000}
